//! The tables of sorting, linear algebra, Fourier transforms and random numbers.

use ferrule_graph::Value;
use ferrule_program::{FftKind, MatrixOp, Triangle};

use super::Site;
use crate::Error;
use crate::error::{Result, ensure, invalid};
use crate::lower::named::{self, NamedCall};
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

/// Imports a call that stands for a routine, if the target is one.
pub(super) fn named_call(site: &mut Site, target: &str) -> Option<Result<Vec<Value>>> {
    if target == "ApproxTopK" {
        return Some(approximate_top_k(site));
    }
    let (lower, configuration) = (named::lowering(target)?, site.configuration());
    let flag = |name: &str| configuration.as_ref().map_err(Error::clone)?.get(name)?.boolean();
    let (operands, result_types) = (&site.operands[..], &site.result_types[..]);
    Some(lower(NamedCall { b: site.b, operands, result_types, flag: &flag }))
}

fn triangular_solve(site: &mut Site) -> Result<Vec<Value>> {
    let flag = |name| site.attribute(name)?.boolean();
    let case = site.attribute("transpose_a")?.case(&linalg::TRANSPOSITIONS)?;
    let (transpose, conjugate) = case.ok_or_else(|| invalid!("its transposition is invalid"))?;
    let (left, lower, unit_diagonal) = (flag("left_side")?, flag("lower")?, flag("unit_diagonal")?);
    let triangle = Triangle { left, lower, unit_diagonal, transpose, conjugate };
    linalg::matrix(site.b, MatrixOp::TriangularSolve(triangle), &site.operands)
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

/// The exact answer, for as many elements as the result has room for.
fn approximate_top_k(site: &mut Site) -> Result<Vec<Value>> {
    let [name] = site.attribute("called_computations")?.array()?[..] else {
        return Err(invalid!("it does not name one comparator"));
    };
    let axis = site.configuration()?.get("reduction_dim")?.size()?;
    let (keep, comparator) = (kept(site, axis)?, site.function(name)?);
    sort::sort(site.b, &site.operands[..site.operands.len() / 2], axis, keep, &comparator)
}
