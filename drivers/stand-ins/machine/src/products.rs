//! A stand-in for cuBLASLt and hipBLASLt, which each library exports under its own prefix.

use std::collections::BTreeMap;
use std::ffi::c_void;

use half::{bf16, f16};

use crate::memory::View;
use crate::{Call, Handle, Task, breach, require};

/// A vendor's numbers.
pub struct Constants {
    pub transposes: [u32; 2],
    pub transposed: [u64; 2],
    pub batch: [u32; 2],
    /// `f32`, the same with TF32 factors, and `f64`.
    pub compute: [u32; 3],
    /// The preferences for the alignment of each matrix, without which it must be 256 bytes.
    pub alignments: Option<[u32; 3]>,
}

/// Any of the library's objects: what it was made with, and its attributes with their sizes.
#[derive(Clone)]
pub struct Descriptor(pub Vec<u64>, pub BTreeMap<u32, (u64, usize)>);

impl Descriptor {
    fn attribute(&self, which: u32, bytes: usize, default: u64) -> u64 {
        let (value, size) = self.1.get(&which).copied().unwrap_or((default, bytes));
        require!(size == bytes, "attribute {which} has {bytes} bytes, not {size}");
        value
    }
}

#[derive(Clone)]
pub struct Product {
    /// Items, rows, columns and depth.
    shape: [usize; 4],
    is_tf32: bool,
    matrices: [Matrix; 3],
    workspace: (u64, usize),
}

#[derive(Clone, Copy)]
struct Matrix {
    address: u64,
    element: u64,
    /// Items, rows and columns, after any transposition.
    shape: [usize; 3],
    strides: [usize; 3],
}

const F32: u64 = 0;
const F64: u64 = 1;
const F16: u64 = 2;
const BF16: u64 = 14;

/// What an algorithm of this library holds first.
const ALGORITHM: u64 = 0x5eed;

/// Descriptors belong to no device.
fn descriptor<'a>(pointer: Handle) -> &'a Descriptor {
    // SAFETY: the library gives out only boxed descriptors, and the caller keeps this one.
    unsafe { &*std::ptr::with_exposed_provenance(pointer) }
}

impl Call {
    /// `described` are the operation and the layouts of A, B, C and D.
    fn product(&mut self, numbers: &Constants, session: Handle, described: [Handle; 5]) -> Product {
        require!(descriptor(session).0 == [self.device as u64], "the handle is another device's");
        let [operation, a, b, c, d] = described.map(descriptor);
        require!((&c.0, &c.1) == (&d.0, &d.1), "C and D differ");
        let is_transposed = numbers.transposes.map(|which| {
            let value = operation.attribute(which, 4, numbers.transposed[0]);
            require!(numbers.transposed.contains(&value), "{value} is no operation");
            value == numbers.transposed[1]
        });
        let matrix = |layout: &Descriptor, is_transposed| {
            let [element, rows, columns, stride] = layout.0[..] else { breach("it is no layout") };
            require!(stride >= rows, "columns overlap");
            let items = [(4, 1), (8, 0)].into_iter().zip(numbers.batch);
            let items =
                Vec::from_iter(items.map(|((size, or), which)| layout.attribute(which, size, or)));
            let [mut shape, mut strides] = [[items[0], rows, columns], [items[1], 1, stride]]
                .map(|all| all.map(|x| x as usize));
            if is_transposed {
                shape.swap(1, 2);
                strides.swap(1, 2);
            }
            Matrix { address: 0, element, shape, strides }
        };
        let matrices @ [a, b, d] =
            [matrix(a, is_transposed[0]), matrix(b, is_transposed[1]), matrix(d, false)];
        let ([items, rows, columns], depth) = (d.shape, a.shape[2]);
        require!(
            [a.shape, b.shape] == [[items, rows, depth], [items, depth, columns]],
            "shapes disagree"
        );
        let compute = numbers.compute.iter().position(|&known| u64::from(known) == operation.0[0]);
        let is_offered = match (compute, operation.0[1], a.element) {
            (Some(0), F32, F16 | BF16) => [a.element, F32].contains(&d.element),
            (Some(0 | 1), F32, F32) | (Some(2), F64, F64) => d.element == a.element,
            _ => false,
        };
        require!(is_offered && a.element == b.element, "the library has no such types");
        Product {
            shape: [items, rows, columns, depth],
            is_tf32: compute == Some(1),
            matrices,
            workspace: (0, 0),
        }
    }

    /// The words of an algorithm: its mark, the workspace that it needs, and its three alignments.
    pub fn choose(
        &mut self,
        numbers: &Constants,
        session: Handle,
        described: [Handle; 5],
        limits: Handle,
    ) -> [u64; 5] {
        self.product(numbers, session, described);
        let limits = descriptor(limits);
        let [a, b, c] = numbers
            .alignments
            .map_or([16; 3], |all| all.map(|which| limits.attribute(which, 4, 256)));
        [ALGORITHM, limits.attribute(1, 8, 0), a, b, c]
    }

    /// # Safety
    /// `scales` point to alpha and beta.
    #[expect(clippy::too_many_arguments)]
    pub unsafe fn multiply(
        &mut self,
        numbers: &Constants,
        session: Handle,
        described: [Handle; 5],
        algorithm: [u64; 5],
        scales: [*const c_void; 2],
        addresses: [u64; 3],
        workspace: (u64, usize),
    ) -> Task {
        let mut product = Product { workspace, ..self.product(numbers, session, described) };
        require!(
            algorithm[0] == ALGORITHM && algorithm[1] <= workspace.1 as u64,
            "the algorithm does not fit"
        );
        require!(workspace.0.is_multiple_of(256), "the workspace is misaligned");
        for (index, matrix) in product.matrices.iter_mut().enumerate() {
            matrix.address = addresses[index];
            require!(matrix.address.is_multiple_of(algorithm[2 + index]), "a matrix is misaligned");
        }
        let scale = if product.matrices[0].element == F64 { F64 } else { F32 };
        // SAFETY: the caller's promise.
        let scales = scales.map(|at| unsafe { read(at.cast(), scale, 0) });
        require!(scales == [1.0, 0.0], "scales are not simulated");
        Task::Product(Box::new(product))
    }
}

/// # Safety
/// The element lies in memory.
unsafe fn read(start: *const u8, element: u64, index: usize) -> f64 {
    // SAFETY: the caller's promise.
    unsafe {
        match element {
            F32 => (*start.cast::<f32>().add(index)).into(),
            F64 => *start.cast::<f64>().add(index),
            F16 => (*start.cast::<f16>().add(index)).into(),
            _ => (*start.cast::<bf16>().add(index)).into(),
        }
    }
}

impl Matrix {
    fn index(&self, at: [usize; 3]) -> usize {
        at[0] * self.strides[0] + at[1] * self.strides[1] + at[2] * self.strides[2]
    }

    fn start(&self, view: &View) -> *mut u8 {
        let width = [4, 8].get(self.element as usize).unwrap_or(&2);
        view.pointer(self.address, width * (self.index(self.shape.map(|extent| extent - 1)) + 1))
    }
}

impl Product {
    pub(crate) fn run(&self, view: &View) {
        view.pointer(self.workspace.0, self.workspace.1);
        let ([items, rows, columns, depth], [a, b, d]) = (self.shape, self.matrices);
        let round = |x: f64| {
            if self.is_tf32 { f64::from_bits((x.to_bits() + (1 << 41)) >> 42 << 42) } else { x }
        };
        let [a_start, b_start, d_start] = self.matrices.map(|matrix| matrix.start(view));
        // SAFETY: the view checked each matrix's extent.
        let get = |start, of: Matrix, at| round(unsafe { read(start, of.element, of.index(at)) });
        for item in 0..items {
            let left = Vec::from_iter(
                (0..rows * depth).map(|i| get(a_start, a, [item, i / depth, i % depth])),
            );
            for column in 0..columns {
                let right =
                    Vec::from_iter((0..depth).map(|step| get(b_start, b, [item, step, column])));
                for (row, left) in left.chunks(depth).enumerate() {
                    let (sum, index) = (dot(left, &right), d.index([item, row, column]));
                    // SAFETY: as above.
                    unsafe {
                        match d.element {
                            F32 => *d_start.cast::<f32>().add(index) = sum as f32,
                            F64 => *d_start.cast::<f64>().add(index) = sum,
                            F16 => *d_start.cast::<f16>().add(index) = f16::from_f32(sum as f32),
                            _ => *d_start.cast::<bf16>().add(index) = bf16::from_f32(sum as f32),
                        }
                    }
                }
            }
        }
    }
}

/// A plain loop, since tests also run it unoptimised.
fn dot(left: &[f64], right: &[f64]) -> f64 {
    let (mut sum, mut step, depth) = (0.0, 0, left.len());
    while step < depth {
        sum += left[step] * right[step];
        step += 1;
    }
    sum
}

/// Exports the library's calls. `$current` gives the thread's device.
#[macro_export]
macro_rules! product_exports {
    ($prefix:literal, $numbers:expr, $current:path) => {
        $crate::product_exports! { @each $prefix;
            "Create"(made: *mut usize) { *made = describe(vec![$current() as u64]) }
            "MatmulDescCreate"(made: *mut usize, compute: u32, scale: u32) {
                *made = describe(vec![compute.into(), scale.into()])
            }
            "MatrixLayoutCreate"(made: *mut usize, element: u32, rows: u64, columns: u64, stride: u64) {
                *made = describe(vec![element.into(), rows, columns, stride])
            }
            "MatmulPreferenceCreate"(made: *mut usize) { *made = describe(Vec::new()) }
            "MatmulAlgoGetHeuristic"(
                session: usize, operation: usize, a: usize, b: usize, c: usize, d: usize, limits: usize,
                _wanted: i32, choice: *mut [u64; 5], found: *mut i32
            ) {
                let call = $crate::Call::begin("MatmulAlgoGetHeuristic", $current());
                *found = call.is_ok().into();
                if let Ok(mut call) = call {
                    *choice = call.choose(&$numbers, session, [operation, a, b, c, d], limits)
                }
            }
            "Matmul"(
                session: usize, operation: usize, alpha: *const std::ffi::c_void, a: u64, la: usize,
                b: u64, lb: usize, beta: *const std::ffi::c_void, _c: u64, lc: usize, d: u64, ld: usize,
                algorithm: *const [u64; 5], workspace: u64, bytes: usize, stream: usize
            ) {
                let Ok(mut call) = $crate::Call::begin("Matmul", $current()) else { return 1 };
                let (described, space) = ([operation, la, lb, lc, ld], (workspace, bytes));
                let task = call.multiply(&$numbers, session, described, *algorithm, [alpha, beta], [a, b, d], space);
                call.enqueue(stream, task)
            }
        }
        $crate::product_exports!(@objects $prefix; "", "MatmulDesc", "MatrixLayout", "MatmulPreference");

        fn describe(made_with: Vec<u64>) -> usize {
            Box::into_raw(Box::new($crate::Descriptor(made_with, Default::default()))).expose_provenance()
        }
    };
    (@objects $prefix:literal; $($kind:literal),+) => {$(
        $crate::product_exports! { @each concat!($prefix, $kind);
            "Destroy"(object: *mut $crate::Descriptor) { drop(Box::from_raw(object)) }
            "SetAttribute"(object: *mut $crate::Descriptor, which: u32, value: *const u8, bytes: usize) {
                let mut word = [0; 8];
                word[..bytes].copy_from_slice(std::slice::from_raw_parts(value, bytes));
                (*object).1.insert(which, (u64::from_le_bytes(word), bytes));
            }
        }
    )+};
    (@each $prefix:expr; $($name:literal($($argument:ident: $type:ty),*) $body:block)+) => {$(
        const _: () = {
            #[unsafe(export_name = concat!($prefix, $name))]
            unsafe extern "C" fn call($($argument: $type),*) -> i32 {
                // SAFETY: the pointers are as the vendor's header asks.
                unsafe { $body };
                0
            }
        };
    )+};
}
