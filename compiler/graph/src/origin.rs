//! The names that a client gave to its operations, which a profile shows.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A path such as `jit(step)/attention/dot_general`. It is no part of a program's meaning, so all
/// origins are equal.
#[derive(Clone, Default, Eq)]
pub struct Origin(pub Option<Arc<str>>);

impl Origin {
    /// Longer paths are cut, so that deep calls cannot multiply a program's size.
    const MAX_BYTES: usize = 256;

    pub fn new(name: &str) -> Self {
        Self((!name.is_empty()).then(|| name[..name.floor_char_boundary(Self::MAX_BYTES)].into()))
    }

    /// The path of an operation in a function that is called from here.
    pub fn join(&self, inner: &Self) -> Self {
        match (&self.0, &inner.0) {
            (Some(outer), Some(inner)) => Self::new(&[&**outer, inner].join("/")),
            (outer, inner) => Self(inner.as_ref().or(outer.as_ref()).cloned()),
        }
    }
}

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Origin {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Origin")
    }
}
