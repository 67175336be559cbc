//! Tells the client how a program's parameters and results are sharded.

use std::ffi::c_char;
use std::ptr;

use ferrule_compiler_bridge::encode_sharding;
use ferrule_program::Placement;
use pjrt_sys::*;

use crate::api::new_extension;
use crate::entry::{Shared, on, text};

/// Serialised `OpSharding`s, with the arrays through which the client reads them.
#[derive(Default)]
pub struct Shardings {
    _encoded: Vec<Vec<u8>>,
    starts: Vec<Shared<*const c_char>>,
    sizes: Vec<usize>,
}

impl Shardings {
    pub fn new(placements: &[Placement]) -> Self {
        let encoded: Vec<_> = placements.iter().map(encode_sharding).collect();
        Self {
            starts: encoded.iter().map(|bytes| Shared(text(bytes).0)).collect(),
            sizes: encoded.iter().map(Vec::len).collect(),
            _encoded: encoded,
        }
    }

    /// Null says that nothing is sharded.
    fn lists(&self) -> (usize, *const *const c_char, *const usize) {
        match self.sizes.len() {
            0 => (0, ptr::null(), ptr::null()),
            count => (count, self.starts.as_ptr().cast(), self.sizes.as_ptr()),
        }
    }
}

/// Without this extension, jaxlib converts each program to HLO to look for shardings.
pub fn extension(next: *mut PJRT_Extension_Base) -> *mut PJRT_Extension_Base {
    // SAFETY: the type is that extension.
    let table: &mut PJRT_Shardings_Extension =
        unsafe { new_extension(PJRT_Extension_Type_Shardings, next) };
    on!(table.PJRT_Shardings_PJRT_Executable_ParameterShardings, executable, |executable, args| {
        (args.num_parameters, args.shardings, args.sharding_sizes) =
            executable.shardings[0].lists();
    });
    on!(table.PJRT_Shardings_PJRT_Executable_OutputShardings, executable, |executable, args| {
        (args.num_outputs, args.shardings, args.sharding_sizes) = executable.shardings[1].lists();
    });
    ptr::from_mut(table).cast()
}
