//! Large plain products through the vendor's library.

mod library;

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use ferrule_hal::{Buffer, Error, MemoryPool, Result};
use ferrule_program::{ElementType, Matrix, Product};
use parking_lot::Mutex;

pub use library::{Blas, Dialect, open_first};
use library::{Choice, Descriptor};

use crate::api::{Gpu, Stream};

/// What NVIDIA advises for Hopper, and more than the other GPUs need.
const WORKSPACE_BYTES: usize = 32 << 20;

/// One device's use of the library, which starts with its first product.
pub struct Products {
    gpu: Arc<dyn Gpu>,
    blas: Arc<Blas>,
    memory: Arc<MemoryPool>,
    session: OnceLock<Result<Session>>,
}

struct Session {
    handle: Descriptor,
    /// A product may be several launches that share it, so no other may come between them.
    workspace: Mutex<Buffer>,
}

/// A product for which the library has an algorithm.
pub struct Planned {
    pub product: Product,
    products: Arc<Products>,
    operation: Descriptor,
    layouts: [Descriptor; 3],
    choice: Choice,
}

impl Products {
    pub fn new(gpu: Arc<dyn Gpu>, blas: Arc<Blas>, memory: Arc<MemoryPool>) -> Arc<Self> {
        Arc::new(Self { gpu, blas, memory, session: OnceLock::new() })
    }

    fn session(&self) -> Result<&Session> {
        let (blas, mut handle) = (&self.blas, None);
        let start = || {
            // SAFETY: the two calls are a pair.
            let create = || unsafe { blas.own(blas.destroy, |output| (blas.create)(output)) };
            self.gpu.while_current(&mut || create().map(|made| handle = Some(made)))?;
            let workspace = Mutex::new(self.memory.allocate(WORKSPACE_BYTES)?);
            Ok(Session { handle: handle.expect("it was made"), workspace })
        };
        self.session.get_or_init(start).as_ref().map_err(Error::clone)
    }

    /// An error only means that the product's own kernel must run.
    pub fn plan(self: &Arc<Self>, product: Product) -> Result<Planned> {
        let (blas, dialect) = (&self.blas, self.blas.dialect);
        let handle = self.session()?.handle.pointer;
        let Product { rows, columns, depth, matrices: [left, right, result], .. } = product;
        let layouts = [
            self.layout(product, left, [rows, depth])?,
            self.layout(product, right, [depth, columns])?,
            self.layout(product, result, [rows, columns])?,
        ];
        let (compute, scale) = match left.element {
            ElementType::F64 => (dialect.compute[2], ElementType::F64),
            _ => (dialect.compute[usize::from(product.allows_tf32)], ElementType::F32),
        };
        let (scale, mut choice, mut found) = (type_code(scale)?, Choice::default(), 0);
        // SAFETY: each call gets the kinds of descriptor that it takes, and room for one choice.
        let operation = unsafe {
            let create = |output| (blas.create_operation)(output, compute, scale);
            let operation = blas.own(blas.destroy_operation, create)?;
            for (attribute, factor) in dialect.transposes.into_iter().zip([left, right]) {
                let value = dialect.transposed[usize::from(factor.is_transposed)];
                blas.set(blas.set_operation, &operation, attribute, value)?;
            }
            let limits =
                blas.own(blas.destroy_preference, |output| (blas.create_preference)(output))?;
            blas.set(blas.set_preference, &limits, dialect.workspace, WORKSPACE_BYTES as u64)?;
            for &(attribute, value) in dialect.preferences {
                blas.set(blas.set_preference, &limits, attribute, value)?;
            }
            let [a, b, c] = layouts.each_ref().map(|layout| layout.pointer);
            let (asked, limits) = (operation.pointer, limits.pointer);
            self.gpu.while_current(&mut || {
                blas.check((blas.choose)(
                    handle,
                    asked,
                    a,
                    b,
                    c,
                    c,
                    limits,
                    1,
                    &mut choice,
                    &mut found,
                ))
            })?;
            operation
        };
        let planned = Planned { product, products: self.clone(), operation, layouts, choice };
        (found > 0).then_some(planned).ok_or_else(|| Error::invalid("the library has no algorithm"))
    }

    fn layout(
        &self,
        product: Product,
        matrix: Matrix,
        mut shape: [usize; 2],
    ) -> Result<Descriptor> {
        shape.rotate_left(matrix.is_transposed.into());
        let (blas, [rows, columns]) = (&self.blas, shape.map(|extent| extent as u64));
        let (element, stride) = (type_code(matrix.element)?, matrix.column_stride as i64);
        let items =
            i32::try_from(product.batch).map_err(|_| Error::invalid("the batch is too long"))?;
        // SAFETY: the calls are those for a layout.
        unsafe {
            let create = |output| (blas.create_layout)(output, element, rows, columns, stride);
            let layout = blas.own(blas.destroy_layout, create)?;
            blas.set(blas.set_layout, &layout, blas.dialect.batch[0], items)?;
            blas.set(blas.set_layout, &layout, blas.dialect.batch[1], matrix.item_stride as i64)?;
            Ok(layout)
        }
    }
}

impl Planned {
    /// # Safety
    /// The bindings hold the matrices until the stream, which is always the same, has passed it.
    pub unsafe fn enqueue(&self, stream: Stream, bindings: &[u64]) -> Result<()> {
        static SINGLES: [f32; 2] = [1.0, 0.0];
        static DOUBLES: [f64; 2] = [1.0, 0.0];
        let [one, zero]: [*const c_void; 2] = match self.product.matrices[0].element {
            ElementType::F64 => DOUBLES.each_ref().map(|value| std::ptr::from_ref(value).cast()),
            _ => SINGLES.each_ref().map(|value| std::ptr::from_ref(value).cast()),
        };
        let [a, b, c] =
            self.product.matrices.map(|matrix| bindings[matrix.binding] + matrix.offset as u64);
        let [la, lb, lc] = self.layouts.each_ref().map(|layout| layout.pointer);
        let (Products { gpu, blas, .. }, session) = (&*self.products, self.products.session()?);
        let (handle, operation) = (session.handle.pointer, self.operation.pointer);
        let workspace = session.workspace.lock();
        let (space, bytes, stream) = (workspace.span().address, WORKSPACE_BYTES, stream.raw());
        // SAFETY: the caller's promise, and the algorithm was chosen for these descriptors.
        gpu.while_current(&mut || unsafe {
            let (multiply, choice) = (blas.multiply, &self.choice);
            blas.check(multiply(
                handle, operation, one, a, la, b, lb, zero, c, lc, c, lc, choice, space, bytes,
                stream,
            ))
        })
    }
}

/// `cudaDataType` and `hipDataType` agree on these.
fn type_code(element: ElementType) -> Result<u32> {
    match element {
        ElementType::F32 => Ok(0),
        ElementType::F64 => Ok(1),
        ElementType::F16 => Ok(2),
        ElementType::Bf16 => Ok(14),
        _ => Err(Error::invalid(format!("the library has no product of {element}"))),
    }
}
