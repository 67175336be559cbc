//! The calls of cuBLASLt and hipBLASLt, which differ only in their prefix and their constants.

use std::ffi::{c_int, c_void};
use std::path::PathBuf;

use ferrule_hal::{Error, ErrorKind, Result};
use libloading::Library;

/// A vendor's prefix and constants.
pub struct Dialect {
    pub prefix: &'static str,
    /// Where to look for the library, in order.
    pub files: fn() -> Vec<PathBuf>,
    /// The attributes of an operation that transpose the left and the right factor.
    pub transposes: [u32; 2],
    /// Their values for no and for yes.
    pub transposed: [u32; 2],
    /// The attributes of a layout for the count of items, and for their stride.
    pub batch: [u32; 2],
    /// Sums in `f32`, the same with TF32 factors, and sums in `f64`.
    pub compute: [u32; 3],
    /// The preference that limits the workspace.
    pub workspace: u32,
    /// Further preferences, with their values.
    pub preferences: &'static [(u32, u32)],
}

pub type Opaque = *mut c_void;
pub type Destroy = unsafe extern "C" fn(Opaque) -> c_int;
pub type SetAttribute = unsafe extern "C" fn(Opaque, u32, *const c_void, usize) -> c_int;

/// Room for either vendor's result of a heuristic, which begins with the algorithm.
pub type Choice = [u64; 16];

macro_rules! calls {
    ($($field:ident = $name:literal: $type:ty;)+) => {
        pub struct Blas {
            pub dialect: &'static Dialect,
            $(pub $field: $type,)+
        }

        impl Blas {
            /// The library is never unloaded.
            ///
            /// # Safety
            /// It is the one that the dialect describes.
            unsafe fn new(library: Library, dialect: &'static Dialect) -> Result<Self> {
                let library = std::mem::ManuallyDrop::new(library);
                let missing = |error| Error::invalid(format!("it is no {}: {error}", dialect.prefix));
                let name = |name| [dialect.prefix, name].concat().into_bytes();
                // SAFETY: the caller's promise.
                unsafe { Ok(Self { dialect, $($field: *library.get(&name($name)).map_err(missing)?,)+ }) }
            }
        }
    };
}

calls! {
    create = "Create": unsafe extern "C" fn(*mut Opaque) -> c_int;
    destroy = "Destroy": Destroy;
    create_operation = "MatmulDescCreate": unsafe extern "C" fn(*mut Opaque, u32, u32) -> c_int;
    set_operation = "MatmulDescSetAttribute": SetAttribute;
    destroy_operation = "MatmulDescDestroy": Destroy;
    create_layout = "MatrixLayoutCreate": unsafe extern "C" fn(*mut Opaque, u32, u64, u64, i64) -> c_int;
    set_layout = "MatrixLayoutSetAttribute": SetAttribute;
    destroy_layout = "MatrixLayoutDestroy": Destroy;
    create_preference = "MatmulPreferenceCreate": unsafe extern "C" fn(*mut Opaque) -> c_int;
    set_preference = "MatmulPreferenceSetAttribute": SetAttribute;
    destroy_preference = "MatmulPreferenceDestroy": Destroy;
    choose = "MatmulAlgoGetHeuristic": unsafe extern "C" fn(
        handle: Opaque, operation: Opaque, a: Opaque, b: Opaque, c: Opaque, d: Opaque,
        preference: Opaque, wanted: c_int, choices: *mut Choice, found: *mut c_int,
    ) -> c_int;
    multiply = "Matmul": unsafe extern "C" fn(
        handle: Opaque, operation: Opaque, alpha: *const c_void, a: u64, a_layout: Opaque,
        b: u64, b_layout: Opaque, beta: *const c_void, c: u64, c_layout: Opaque,
        d: u64, d_layout: Opaque, algorithm: *const Choice, workspace: u64, bytes: usize, stream: Opaque,
    ) -> c_int;
}

/// The first of the files that loads.
pub fn open_first(files: &[PathBuf]) -> Option<Library> {
    // SAFETY: it runs the initialisers of a vendor's library, and nothing else.
    files.iter().find_map(|file| unsafe { Library::new(file) }.ok())
}

impl Blas {
    /// `choice` is a file, or `none`; without one, the library is used if it is found.
    pub fn open(dialect: &'static Dialect, choice: Option<PathBuf>) -> Result<Option<Self>> {
        let library = match choice {
            None => open_first(&(dialect.files)()),
            Some(file) if file.as_os_str() == "none" => None,
            // SAFETY: the user vouches for the file.
            Some(file) => Some(
                unsafe { Library::new(file) }.map_err(|error| Error::invalid(error.to_string()))?,
            ),
        };
        // SAFETY: a library with the dialect's names has its signatures.
        library.map(|library| unsafe { Self::new(library, dialect) }).transpose()
    }

    pub fn check(&self, status: c_int) -> Result<()> {
        let failure = || format!("{} failed with status {status}", self.dialect.prefix);
        if status == 0 { Ok(()) } else { Err(Error::new(ErrorKind::Internal, failure())) }
    }

    /// # Safety
    /// `create` writes a handle that `destroy` takes, unless it fails.
    pub unsafe fn own(
        &self,
        destroy: Destroy,
        create: impl FnOnce(*mut Opaque) -> c_int,
    ) -> Result<Descriptor> {
        // SAFETY: the caller's promise.
        let pointer = unsafe { crate::output(|output| self.check(create(output))) }?;
        Ok(Descriptor { pointer, destroy })
    }

    /// # Safety
    /// `call` takes this kind of descriptor.
    pub unsafe fn set<T>(
        &self,
        call: SetAttribute,
        of: &Descriptor,
        attribute: u32,
        value: T,
    ) -> Result<()> {
        // SAFETY: the caller's promise; the library checks the size.
        self.check(unsafe {
            call(of.pointer, attribute, (&raw const value).cast(), size_of::<T>())
        })
    }
}

/// One of the library's objects.
pub struct Descriptor {
    pub pointer: Opaque,
    destroy: Destroy,
}

// SAFETY: the libraries let any thread use an object that no thread changes.
unsafe impl Send for Descriptor {}
// SAFETY: as above.
unsafe impl Sync for Descriptor {}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if let Ok(_permit) = ferrule_gpu::permit() {
            // SAFETY: the two were paired when it was made.
            unsafe { (self.destroy)(self.pointer) };
        }
    }
}
