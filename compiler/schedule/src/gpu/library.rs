//! Recognises the large plain products, at which a vendor's library is hard to beat.
//!
//! They are kept whole and without epilogues. Each still gets a kernel, for a device whose library
//! is missing or declines it.

use ferrule_graph::{ElementType, Elementwise, Factors};
use ferrule_kernel::Symbol;
use ferrule_program::{GPU_BINDING_ALIGNMENT, Matrix};
use itertools::Itertools;

use super::Machine;
use super::layout::points;
use super::product::Product;
use crate::nest::{Dependence, Nest, Place, TermId, TermKind};
use crate::task::{Buffer, Task};

/// With fewer multiplications for each unit, a call costs more than a fused kernel in a graph loses.
const LEAST_WORK: usize = 1 << 21;
const LEAST_SIDE: usize = 64;

/// Each matrix's `binding` is the number of its buffer.
pub fn plain_product(nest: &Nest, machine: Machine) -> Option<ferrule_program::Product> {
    if !machine.has_library || nest.points() < (machine.units * LEAST_WORK) as f64 {
        return None;
    }
    let dependence = Dependence::new(nest);
    let Product { batch, mut sides, depth, element } = Product::of(nest, &dependence)?;
    let (result, result_element) = result(nest)?;
    let stride = |place: &Place, id| usize::try_from(dependence.stride(place, id)?).ok();
    sides.sort_by_key(|side| side.loops.iter().map(|&id| stride(result, id)).min());
    let [(left, factor_element), (right, other_element)] =
        [factor(nest, sides[0].factor)?, factor(nest, sides[1].factor)?];
    let is_known = match factor_element {
        ElementType::F16 | ElementType::Bf16 => {
            element == ElementType::F32 && [element, factor_element].contains(&result_element)
        }
        ElementType::F32 | ElementType::F64 => [element, result_element] == [factor_element; 2],
        _ => false,
    };
    let [rows, columns] = sides.map(|side| side.loops);
    let is_thick = [&rows, &columns, &depth].iter().all(|axis| points(nest, axis) >= LEAST_SIDE);
    let is_apart = result.buffer != left.buffer && result.buffer != right.buffer;
    if !is_known || factor_element != other_element || !is_thick || !is_apart {
        return None;
    }

    // Loops make one axis if they nest without gaps, and in one order, in each matrix that has it.
    let ordered = |loops: Vec<usize>, place: &Place| {
        loops.into_iter().sorted_by_key(|&id| stride(place, id)).collect_vec()
    };
    let [batch, rows, columns] = [batch, rows, columns].map(|loops| ordered(loops, result));
    let depth = ordered(depth, left);
    let axis_stride = |place: &Place, axis: &[usize]| {
        let least = axis.first().map_or(Some(0), |&id| stride(place, id))?;
        let follows = |at| stride(place, axis[at]) == Some(least * points(nest, &axis[..at]));
        (0..axis.len()).all(follows).then_some(least)
    };
    let matrix = |place: &Place, element: ElementType, down: &[usize], across: &[usize]| {
        let (is_transposed, column_stride) =
            match (axis_stride(place, down)?, axis_stride(place, across)?) {
                (1, stride) if stride >= points(nest, down) => (false, stride),
                (stride, 1) if stride >= points(nest, across) => (true, stride),
                _ => return None,
            };
        let offset = usize::try_from(place.offset.constant()).ok()? * element.bytes();
        let (binding, item_stride) = (place.buffer.0, axis_stride(place, &batch)?);
        let is_fixed = !place.offset.any_symbol(&mut |symbol| !matches!(symbol, Symbol::Loop(_)));
        (is_fixed && offset.is_multiple_of(GPU_BINDING_ALIGNMENT)).then_some(Matrix {
            binding,
            offset,
            element,
            is_transposed,
            column_stride,
            item_stride,
        })
    };
    let matrices = [
        matrix(left, factor_element, &rows, &depth)?,
        matrix(right, factor_element, &depth, &columns)?,
        matrix(result, result_element, &rows, &columns).filter(|result| !result.is_transposed)?,
    ];
    let fold = nest.fold.as_ref()?;
    let allows_tf32 = fold.factors == Factors::Tf32 && machine.factor_scalar(fold).is_some();
    let [batch, rows, columns, depth] =
        [batch, rows, columns, depth].map(|axis| points(nest, &axis));
    Some(ferrule_program::Product { batch, rows, columns, depth, allows_tf32, matrices })
}

/// Whether an epilogue leaves a product to the library, if it was: one that only narrows it does.
/// `is_passed_on` says whether a buffer has no other use than to join the two.
pub fn stays_plain(
    fold: &Task,
    fused: &Nest,
    is_passed_on: impl Fn(Buffer) -> bool,
    machine: Machine,
) -> bool {
    let Task::Nest(fold) = fold else { return true };
    let Some(product) = plain_product(fold, machine) else { return true };
    let (between, mut fused) = (Buffer(product.matrices[2].binding), fused.clone());
    fused.stores.retain(|store| store.place.buffer != between);
    is_passed_on(between) && fold.stores.is_empty() && plain_product(&fused, machine).is_some()
}

fn before_conversion(nest: &Nest, id: TermId) -> TermId {
    match &nest.terms[id].kind {
        TermKind::Apply(Elementwise::Convert(_), operands) => operands[0],
        _ => id,
    }
}

fn factor(nest: &Nest, id: TermId) -> Option<(&Place, ElementType)> {
    let term = &nest.terms[before_conversion(nest, id)];
    match &term.kind {
        TermKind::Load { place, guard: None } => Some((place, term.element)),
        _ => None,
    }
}

/// Where the totals go, if they are all that the nest stores.
fn result(nest: &Nest) -> Option<(&Place, ElementType)> {
    let written = nest.accesses().filter(|access| access.load.is_none()).exactly_one().ok()?;
    let is_total = |id| nest.terms[before_conversion(nest, id)].kind == TermKind::Total(0);
    let is_plain = nest.stores.iter().all(|store| store.guard.is_none() && is_total(store.value));
    is_plain.then_some((written.place, written.element))
}
