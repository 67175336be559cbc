//! Dense linear algebra.
//!
//! The direct factorisations halve the matrix until it is small, with `faer`'s products for the
//! updates in between. That lets the caller's workers share them, and gives LAPACK's conventions.

mod cholesky;
mod dense;
mod eig;
mod hessenberg;
mod lu;
mod qr;
mod reflector;
mod scalar;
mod schur;
mod spectral;
mod triangular;
mod tridiagonal;

use faer::{c32, c64};
use ferrule_program::{ElementType, MatrixOp};

use crate::Body;
pub use scalar::Scalar;

/// Up to this order, plain loops beat calls of a matrix product.
const SMALL: usize = 16;

/// A body in which `$order` is a constant if it is tiny, so that its loops unroll.
macro_rules! unrolled {
    ($order:ident, |$item:ident, _| $body:block) => {
        unrolled!($order, $item, $body, 2 3 4 6 8)
    };
    ($order:ident, $item:ident, $body:block, $($constant:literal)*) => {
        match $order {
            $($constant if T::IS_REAL => Box::new(|$item: &$crate::Item, _| {
                let $order = $constant;
                $body
            }),)*
            _ => Box::new(move |$item, _| $body),
        }
    };
}
use unrolled;

pub fn prepare(op: MatrixOp, element: ElementType, rows: usize, columns: usize) -> Option<Body> {
    let prepare_for = match element {
        ElementType::F32 => prepare_for::<f32>,
        ElementType::F64 => prepare_for::<f64>,
        ElementType::C64 => prepare_for::<c32>,
        ElementType::C128 => prepare_for::<c64>,
        _ => return None,
    };
    op.accepts(element, rows, columns).then(|| prepare_for(op, rows, columns))
}

fn prepare_for<T: Scalar>(op: MatrixOp, rows: usize, columns: usize) -> Body {
    if rows == 0 || columns == 0 {
        return prepare_empty::<T>(op, rows, columns);
    }
    match op {
        MatrixOp::Lu => lu::prepare::<T>(rows, columns),
        MatrixOp::TriangularSolve(triangle) => triangular::prepare::<T>(triangle, rows, columns),
        MatrixOp::TridiagonalSolve { perturb } => tridiagonal::prepare::<T>(rows, columns, perturb),
        MatrixOp::Qr => qr::prepare::<T>(rows, columns),
        MatrixOp::PivotedQr => qr::prepare_pivoted::<T>(rows, columns),
        MatrixOp::HouseholderProduct { .. } => qr::prepare_product::<T>(rows, columns),
        MatrixOp::ApplyReflectors { adjoint, .. } => qr::prepare_apply::<T>(rows, columns, adjoint),
        MatrixOp::Svd { vectors, full } => spectral::prepare_svd::<T>(rows, columns, vectors, full),
        MatrixOp::Cholesky => cholesky::prepare::<T>(rows),
        MatrixOp::CholeskyUpdate => cholesky::prepare_update::<T::Component>(rows),
        MatrixOp::Hessenberg => hessenberg::prepare::<T>(rows),
        MatrixOp::Tridiagonal => hessenberg::prepare_tridiagonal::<T>(rows),
        MatrixOp::Eigh => spectral::prepare_eigh::<T>(rows),
        MatrixOp::Eig { left, right } => eig::prepare::<T>(rows, [left, right]),
        MatrixOp::Schur { vectors } => schur::prepare::<T>(rows, vectors),
    }
}

/// All that an empty matrix can give is an identity, as a permutation or as a basis.
fn prepare_empty<T: Scalar>(op: MatrixOp, rows: usize, columns: usize) -> Body {
    Box::new(move |item, _| match op {
        MatrixOp::Lu => item.result::<i32>(2).iter_mut().zip(0..).for_each(|(to, i)| *to = i),
        MatrixOp::PivotedQr => {
            item.result::<i32>(1).iter_mut().zip(1..).for_each(|(to, i)| *to = i)
        }
        MatrixOp::Svd { vectors: true, full: true } => {
            dense::identity::<T>(item.result(1), rows);
            dense::identity::<T>(item.result(2), columns);
        }
        _ => {}
    })
}
