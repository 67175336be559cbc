//! The custom calls that stand for routines, whose only settings are flags.

use ferrule_graph::{Builder, Elementwise, TensorType, Value};
use ferrule_program::MatrixOp;

use super::{elementwise, linalg, sort};
use crate::error::{Result, invalid};

pub(crate) struct NamedCall<'c> {
    pub b: &'c mut Builder,
    pub operands: &'c [Value],
    pub result_types: &'c [TensorType],
    pub flag: &'c dyn Fn(&str) -> Result<bool>,
}

impl NamedCall<'_> {
    fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        let count = self.operands.len();
        self.operands.try_into().map_err(|_| invalid!("it has {count} operands, not {N}"))
    }

    fn first_result(&self) -> Result<TensorType> {
        self.result_types.first().cloned().ok_or_else(|| invalid!("it has no results"))
    }

    fn flags<const N: usize>(&self, names: [&str; N]) -> Result<[bool; N]> {
        let mut flags = [false; N];
        for (flag, name) in flags.iter_mut().zip(names) {
            *flag = (self.flag)(name)?;
        }
        Ok(flags)
    }

    fn matrix(self, op: MatrixOp) -> Result<Vec<Value>> {
        linalg::matrix(self.b, op, self.operands)
    }
}

pub(crate) type Lowering = fn(NamedCall) -> Result<Vec<Value>>;

pub(crate) fn lowering(target: &str) -> Option<Lowering> {
    Some(match target {
        "TopK" | "mhlo.topk" | "chlo.top_k" => |call| {
            let ([x], kept) = (call.operands()?, call.first_result()?.shape);
            let greatest = (call.flag)("largest").unwrap_or(true);
            sort::top_k(call.b, x, kept.last().copied().unwrap_or(0), greatest)
        },
        "mhlo.erf" => |call| Ok(vec![elementwise::apply(call.b, Elementwise::Erf, call.operands)?]),
        "ferrule.threefry2x32" => |call| {
            let words = call.operands()?;
            elementwise::threefry(call.b, words)
        },
        "Qr" => |call| call.matrix(MatrixOp::Qr),
        "ProductOfElementaryHouseholderReflectors" => |call| {
            let operands = call.operands()?;
            linalg::householder_product(call.b, operands)
        },
        "ferrule.cholesky_update" => |call| call.matrix(MatrixOp::CholeskyUpdate),
        "ferrule.lu" | "LuDecomposition" => |call| call.matrix(MatrixOp::Lu),
        "ferrule.lu_pivots_to_permutation" => |call| {
            let ([swaps], ty) = (call.operands()?, call.first_result()?);
            linalg::permutation(call.b, swaps, &ty)
        },
        "ferrule.tridiagonal_solve" => |call| {
            let [perturb] = call.flags(["perturb_singular"])?;
            call.matrix(MatrixOp::TridiagonalSolve { perturb })
        },
        "ferrule.geqp3" => |call| {
            let operands = call.operands()?;
            linalg::pivoted_qr(call.b, operands)
        },
        "ferrule.ormqr" => |call| {
            let (operands, [left, adjoint]) =
                (call.operands()?, call.flags(["left", "transpose"])?);
            linalg::apply_reflectors(call.b, operands, left, adjoint)
        },
        "ferrule.hessenberg" => |call| call.matrix(MatrixOp::Hessenberg),
        "ferrule.tridiagonal" => |call| {
            let ([x], [lower]) = (call.operands()?, call.flags(["lower"])?);
            linalg::tridiagonal(call.b, x, lower)
        },
        "ferrule.eigh" | "Eigh" => |call| {
            let ([x], [lower]) = (call.operands()?, call.flags(["lower"])?);
            linalg::eigh(call.b, x, lower)
        },
        "ferrule.eig" => |call| {
            let names = ["compute_left_eigenvectors", "compute_right_eigenvectors"];
            let [left, right] = call.flags(names)?;
            call.matrix(MatrixOp::Eig { left, right })
        },
        "ferrule.schur" => |call| {
            let [vectors] = call.flags(["compute_schur_vectors"])?;
            call.matrix(MatrixOp::Schur { vectors })
        },
        "ferrule.svd" => |call| {
            let [vectors, full] = call.flags(["compute_uv", "full_matrices"])?;
            call.matrix(MatrixOp::Svd { vectors, full })
        },
        _ => return None,
    })
}
