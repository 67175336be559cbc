//! A call's attributes, in the form that handlers read.

use std::any::Any;
use std::ffi::c_void;
use std::ptr;

use ferrule_program::HostAttribute;
use itertools::Itertools;
use pjrt_sys::ffi::*;

use crate::element;
use crate::entry::Shared;

pub struct Attributes(Shared<(XLA_FFI_Attrs, Arena)>);

/// Owns all that the attributes point to. Nothing in it moves or changes.
#[derive(Default)]
struct Arena(Vec<Box<dyn Any>>);

impl Attributes {
    pub fn new(entries: &[(String, HostAttribute)]) -> Self {
        let mut arena = Arena::default();
        Self(Shared((arena.dictionary(entries), arena)))
    }

    pub fn export(&self) -> XLA_FFI_Attrs {
        self.0.0.0
    }
}

impl Arena {
    fn keep<T: 'static>(&mut self, mut values: Vec<T>) -> *mut T {
        let address = values.as_mut_ptr();
        self.0.push(Box::new(values));
        address
    }

    /// Aligned for any element.
    fn bytes(&mut self, bytes: &[u8]) -> *mut c_void {
        let words = bytes.chunks(size_of::<u128>()).map(|chunk| {
            u128::from_ne_bytes(std::array::from_fn(|index| chunk.get(index).copied().unwrap_or(0)))
        });
        self.keep(words.collect()).cast()
    }

    fn span(&mut self, bytes: &[u8]) -> *mut XLA_FFI_ByteSpan {
        let span = XLA_FFI_ByteSpan { ptr: self.bytes(bytes).cast(), len: bytes.len() };
        self.keep(vec![span])
    }

    fn dictionary(&mut self, entries: &[(String, HostAttribute)]) -> XLA_FFI_Attrs {
        // Handlers search by name.
        let sorted = entries.iter().sorted_by_key(|(name, _)| name);
        let (names, (types, values)): (Vec<_>, (Vec<_>, Vec<_>)) =
            sorted.map(|(name, value)| (self.span(name.as_bytes()), self.value(value))).unzip();
        XLA_FFI_Attrs {
            struct_size: size_of::<XLA_FFI_Attrs>(),
            extension_start: ptr::null_mut(),
            size: entries.len() as i64,
            types: self.keep(types),
            names: self.keep(names),
            attrs: self.keep(values),
        }
    }

    fn value(&mut self, value: &HostAttribute) -> (XLA_FFI_AttrType, *mut c_void) {
        match value {
            HostAttribute::Scalar(ty, bytes) => {
                let scalar =
                    XLA_FFI_Scalar { dtype: element::to_ffi(*ty), value: self.bytes(bytes) };
                (XLA_FFI_AttrType_SCALAR, self.keep(vec![scalar]).cast())
            }
            HostAttribute::Array(ty, bytes) => {
                let (dtype, size) = (element::to_ffi(*ty), bytes.len() / ty.bytes().max(1));
                let array = XLA_FFI_Array { dtype, size, data: self.bytes(bytes) };
                (XLA_FFI_AttrType_ARRAY, self.keep(vec![array]).cast())
            }
            HostAttribute::Text(bytes) => (XLA_FFI_AttrType_STRING, self.span(bytes).cast()),
            HostAttribute::Dictionary(entries) => {
                let dictionary = self.dictionary(entries);
                (XLA_FFI_AttrType_DICTIONARY, self.keep(vec![dictionary]).cast())
            }
        }
    }
}
