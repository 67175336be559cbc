//! The tables of sorting, linear algebra, Fourier transforms and random numbers.

use ferrule_graph::Value;
use ferrule_program::{FftKind, MatrixOp, Triangle};

use super::Site;
use crate::error::{Result, ensure, invalid};
use crate::lower::random::Algorithm;
use crate::lower::{linalg, random, sort};

type Import = fn(&mut Site) -> Result<Vec<Value>>;

pub(super) fn operation(name: &str) -> Option<Import> {
    Some(match name {
        "sort" => sort,
        "cholesky" => |site| {
            let ([x], lower) = (site.operands()?, site.attribute("lower")?.boolean()?);
            linalg::cholesky(site.b, x, lower)
        },
        "triangular_solve" => triangular_solve,
        "fft" => |site| {
            use FftKind::*;
            let kind = site.attribute("fft_type")?.case(&[Fft, Ifft, Rfft, Irfft])?;
            let ([x], lengths) = (site.operands()?, site.dims("fft_length")?);
            linalg::fft(site.b, x, kind, lengths)
        },
        "rng" => |site| {
            let ([first, second, _], ty) = (site.operands()?, site.result_type()?);
            let is_normal = site.attribute("rng_distribution")?.case(&[false, false, true])?;
            let draw = if is_normal { random::normal } else { random::uniform };
            Ok(vec![draw(site.b, [first, second], &ty)?])
        },
        "rng_bit_generator" => |site| {
            use Algorithm::*;
            let algorithm = site.attribute("rng_algorithm")?.case(&[Philox, Threefry, Philox])?;
            let ([state], [_, ty]) = (site.operands()?, &site.result_types[..]) else {
                return Err(invalid!("it does not have two results"));
            };
            random::generate_bits(site.b, algorithm, state, ty)
        },
        _ => return None,
    })
}

pub(super) fn custom_call(target: &str) -> Option<Import> {
    Some(match target {
        "ApproxTopK" => approximate_top_k,
        "TopK" | "mhlo.topk" => top_k,
        "Qr" => |site| matrix(site, MatrixOp::Qr),
        "ProductOfElementaryHouseholderReflectors" => {
            |site| linalg::householder_product(site.b, site.operands()?)
        }
        "ferrule.cholesky_update" => |site| matrix(site, MatrixOp::CholeskyUpdate),
        "ferrule.lu" => |site| matrix(site, MatrixOp::Lu),
        "ferrule.lu_pivots_to_permutation" => {
            |site| linalg::permutation(site.b, site.first_operand()?, &site.result_type()?)
        }
        "ferrule.tridiagonal_solve" => |site| {
            let [perturb] = flags(site, ["perturb_singular"])?;
            matrix(site, MatrixOp::TridiagonalSolve { perturb })
        },
        "ferrule.geqp3" => |site| linalg::pivoted_qr(site.b, site.operands()?),
        "ferrule.ormqr" => |site| {
            let [left, adjoint] = flags(site, ["left", "transpose"])?;
            linalg::apply_reflectors(site.b, site.operands()?, left, adjoint)
        },
        "ferrule.hessenberg" => |site| matrix(site, MatrixOp::Hessenberg),
        "ferrule.tridiagonal" => |site| {
            let ([x], [lower]) = (site.operands()?, flags(site, ["lower"])?);
            linalg::tridiagonal(site.b, x, lower)
        },
        "ferrule.eigh" => |site| {
            let ([x], [lower]) = (site.operands()?, flags(site, ["lower"])?);
            linalg::eigh(site.b, x, lower)
        },
        "ferrule.eig" => |site| {
            let names = ["compute_left_eigenvectors", "compute_right_eigenvectors"];
            let [left, right] = flags(site, names)?;
            matrix(site, MatrixOp::Eig { left, right })
        },
        "ferrule.schur" => |site| {
            let [vectors] = flags(site, ["compute_schur_vectors"])?;
            matrix(site, MatrixOp::Schur { vectors })
        },
        "ferrule.svd" => |site| {
            let [vectors, full] = flags(site, ["compute_uv", "full_matrices"])?;
            matrix(site, MatrixOp::Svd { vectors, full })
        },
        _ => return None,
    })
}

fn flags<const N: usize>(site: &Site, names: [&str; N]) -> Result<[bool; N]> {
    let (configuration, mut flags) = (site.configuration()?, [false; N]);
    for (flag, name) in flags.iter_mut().zip(names) {
        *flag = configuration.get(name)?.boolean()?;
    }
    Ok(flags)
}

fn matrix(site: &mut Site, op: MatrixOp) -> Result<Vec<Value>> {
    linalg::matrix(site.b, op, &site.operands)
}

fn triangular_solve(site: &mut Site) -> Result<Vec<Value>> {
    let flag = |name| site.attribute(name)?.boolean();
    // Invalid, as it is, transposed, adjoint.
    let cases = [None, Some((false, false)), Some((true, false)), Some((true, true))];
    let case = site.attribute("transpose_a")?.case(&cases)?;
    let (transpose, conjugate) = case.ok_or_else(|| invalid!("its transposition is invalid"))?;
    let (left, lower, unit_diagonal) = (flag("left_side")?, flag("lower")?, flag("unit_diagonal")?);
    let triangle = Triangle { left, lower, unit_diagonal, transpose, conjugate };
    matrix(site, MatrixOp::TriangularSolve(triangle))
}

/// How many elements the first result has along an axis.
fn kept(site: &Site, axis: usize) -> Result<usize> {
    let extent = site.result_types.first().and_then(|ty| ty.shape.get(axis).copied());
    extent.ok_or_else(|| invalid!("its result has no axis {axis}"))
}

fn sort(site: &mut Site) -> Result<Vec<Value>> {
    let rank = site.b.ty(site.first_operand()?).rank();
    let axis = site.attribute("dimension")?.integer()?;
    let axis = (if axis < 0 { axis + rank as i64 } else { axis }) as usize;
    let (keep, comparator) = (kept(site, axis)?, site.region(0)?);
    ensure!(site.b.shape(site.operands[0]).get(axis) == Some(&keep), "it changes the shape");
    sort::sort(site.b, &site.operands, axis, keep, &comparator)
}

pub(super) fn top_k(site: &mut Site) -> Result<Vec<Value>> {
    let [x] = site.operands()?;
    let k = kept(site, site.b.ty(x).rank().saturating_sub(1))?;
    sort::top_k(site.b, x, k)
}

/// The exact answer, for as many elements as the result has room for.
fn approximate_top_k(site: &mut Site) -> Result<Vec<Value>> {
    let [name] = site.attribute("called_computations")?.array()?[..] else {
        return Err(invalid!("it does not name one comparator"));
    };
    let axis = site.configuration()?.get("reduction_dim")?.size()?;
    let (keep, comparator) = (kept(site, axis)?, site.function(name)?);
    sort::sort(site.b, &site.operands[..site.operands.len() / 2], axis, keep, &comparator)
}
