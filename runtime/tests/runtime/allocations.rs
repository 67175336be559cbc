//! Counts what the calling thread takes from the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ferrule_hal_conformance::Kernel;
use ferrule_program::Step;

use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn a_brief_run_allocates_only_its_outputs_and_their_list() {
    let device = open("local-task", 3);
    let body = vec![dispatch(Kernel::Affine, 1, [0, 1], &[1, 1, 1])];
    let mut looping = program(&device, 1, 1, None, vec![Step::Repeat { count: 10, body }]);
    looping.plan.arena_bytes = 1000;
    let (looping, x) = (load(&device, &looping), upload(&device, &[1]));
    let count = |_| {
        let before = ALLOCATIONS.get();
        call(&looping, &[&x]).ready().wait().unwrap();
        ALLOCATIONS.get() - before
    };
    // The first run fills the pool, and one that is preempted sends the next to a worker.
    assert_eq!((0..20).map(count).min(), Some(2));
}
