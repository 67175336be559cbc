//! The test suite that every driver passes.
//!
//! It reaches a device only through the HAL's traits. A driver's tests name a function that makes a [`Subject`], and
//! [`conformance_tests!`] declares the rest.

pub mod asynchrony;
pub mod command_buffers;
pub mod executables;
mod gpu_kernels;
mod kernels;
pub mod memory;
pub mod queues;
pub mod semaphores;
mod subject;

pub use gpu_kernels::gpu_kernels;
pub use kernels::{Kernel, host_kernels};
pub use subject::Subject;

/// Declares the whole suite as tests of the [`Subject`] that the expression makes.
#[macro_export]
macro_rules! conformance_tests {
    ($subject:expr) => {
        $crate::conformance_tests! { $subject;
            semaphores: values_only_rise, flags_are_kept, a_wait_times_out, wait_any_and_wait_all,
                threads_play_ping_pong, failure_is_permanent_and_keeps_the_first_error,
                failure_wakes_every_waiter, listeners_run_in_order_unless_cancelled;
            memory: buffers_are_aligned_and_counted, an_impossible_allocation_is_an_error,
                transfers_at_odd_sizes_and_offsets, foreign_memory_is_used_in_place_and_released;
            executables: the_first_variant_that_holds_is_loaded, a_refusal_names_what_is_missing,
                damaged_code_is_an_error, kernels_read_their_constant_data;
            command_buffers: fills_at_odd_sizes_and_offsets, copies_at_odd_sizes_and_offsets,
                each_workgroup_runs_once, scratch_is_private_to_a_workgroup,
                a_recording_is_reused_with_new_bindings, queued_runs_keep_their_own_bindings,
                swaps_last_for_one_run,
                loops_of_any_length_carry_their_swaps, while_loops,
                cases_default_to_the_last_branch, events_order_commands,
                host_functions_see_memory_workers_and_context, invalid_recordings_are_refused;
            queues: a_wait_may_precede_its_signal, a_held_submission_holds_up_no_other,
                work_fans_out_and_in, failure_flows_downstream, finish_may_contain_a_failure,
                a_panic_fails_only_its_submission, a_long_chain_does_not_nest,
                a_blocking_function_may_wait_for_more_work, a_listener_may_wait_for_more_work,
                many_threads_submit_at_once;
        }
    };
    ($subject:expr; $($module:ident: $($test:ident),+;)+) => {
        $($(
            #[test]
            fn $test() {
                $crate::$module::$test(&$subject);
            }
        )+)+
    };
}
