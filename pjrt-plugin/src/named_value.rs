//! PJRT's named values, in which options arrive and attributes leave.

use std::ptr;

use ferrule_hal::Options;
use pjrt_sys::*;

use crate::entry::{Shared, array, string, text};

type Value = PJRT_NamedValue__bindgen_ty_1;

pub type NamedValue = Shared<PJRT_NamedValue>;

fn named(name: &'static str, type_: PJRT_NamedValue_Type, value: Value, size: usize) -> NamedValue {
    let (name, name_size) = text(name);
    Shared(PJRT_NamedValue {
        struct_size: size_of::<PJRT_NamedValue>(),
        extension_start: ptr::null_mut(),
        name,
        name_size,
        type_,
        __bindgen_anon_1: value,
        value_size: size,
    })
}

pub fn float(name: &'static str, float_value: f32) -> NamedValue {
    named(name, PJRT_NamedValue_kFloat, Value { float_value }, 1)
}

pub fn integers(name: &'static str, values: &'static [i64]) -> NamedValue {
    let value = Value { int64_array_value: values.as_ptr() };
    named(name, PJRT_NamedValue_kInt64List, value, values.len())
}

/// Lists are left out, since no option of ours is one.
///
/// # Safety
/// `count` valid named values lie at `values`.
pub unsafe fn options(values: *const PJRT_NamedValue, count: usize) -> Options {
    // SAFETY: the caller's promise; each value's type says which member of the union is set.
    unsafe {
        let entries = array(values, count).iter().filter_map(|named| {
            let value = named.__bindgen_anon_1;
            let value = match named.type_ {
                PJRT_NamedValue_kString => string(value.string_value, named.value_size),
                PJRT_NamedValue_kInt64 => value.int64_value.to_string(),
                PJRT_NamedValue_kFloat => value.float_value.to_string(),
                PJRT_NamedValue_kBool => value.bool_value.to_string(),
                _ => return None,
            };
            Some((string(named.name, named.name_size), value))
        });
        Options(entries.collect())
    }
}
