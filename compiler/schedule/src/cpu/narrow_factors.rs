//! Shortens a contraction of narrow types, by multiplying a 32-bit word of neighbours at once.

use ferrule_graph::ElementType::{self, Bf16, Bool, F32, I8, I16, I32, U8, U16, U32};
use ferrule_graph::Elementwise::*;
use ferrule_kernel::{Index, Symbol};
use itertools::Itertools;

use super::Machine;
use crate::nest::{Dependence, Nest, Place, Role, Store, TermId, TermKind};
use crate::task::Buffer;

/// A contraction whose factors are words. They are slow to put together, so they must be packed.
pub(super) struct InWords {
    pub nest: Nest,
    /// Each factor, and the buffer that it is made from.
    pub words: [(TermId, Buffer); 2],
    /// None, or one to run before it and one to run after.
    pub corrections: Vec<Nest>,
}

/// A factor that is widened from memory.
struct Factor<'a> {
    term: TermId,
    place: &'a Place,
    element: ElementType,
}

/// `temporary` makes a buffer of a size.
pub(super) fn in_words(
    nest: &Nest,
    machine: Machine,
    temporary: impl FnOnce(usize) -> Buffer,
) -> Option<InWords> {
    let input = nest.fold.as_ref().filter(|fold| fold.combiner.as_monoid() == Some(Add))?.inputs[0];
    let TermKind::Apply(Mul, factors) = &nest.terms[input].kind else { return None };
    let id = nest.loops_with(Role::Reduced).next_back().filter(|&id| nest.loops[id].extent >= 8)?;
    let mut factors = [Factor::new(nest, factors[0], id)?, Factor::new(nest, factors[1], id)?];
    factors.sort_by_key(|factor| factor.element.is_signed());
    let [x, y] = factors.each_ref().map(|factor| factor.element);
    let parts: &[_] = if x == Bf16 { &[Bf16] } else { &[I8, I16] };
    let holds = |part: &ElementType| part.bytes() >= x.bytes().max(y.bytes());
    let part = parts.iter().copied().filter(holds).find(|&part| machine.multiplies_packed(part))?;

    let (mut short, extent) = (nest.clone(), nest.loops[id].extent);
    short.loops[id].extent = extent.div_ceil(4 / part.bytes());
    let mut words = factors.each_ref().map(|factor| factor.word(&mut short, part, (id, extent)));
    let mut corrections = Vec::new();
    if part == I8 && x == y {
        // One factor moves by 128 to the other signedness, which adds a multiple of the other's sum.
        let (moved, weight) = if x == I8 { (0, -128) } else { (1, 128) };
        let top_bits = short.push(TermKind::Constant(0x8080_8080), U32);
        words[moved] = short.apply(Xor, &[words[moved], top_bits]);
        corrections = add_multiple_of_sum(nest, factors[1 - moved].term, weight, temporary).into();
    }
    short.terms[input].kind = TermKind::Apply(PackedProducts(part), words[..].into());
    short.tidy(|id| id);
    let words = short.terms[short.fold.as_ref()?.inputs[0]].kind.operands();
    let words = [0, 1].map(|k| (words[k], factors[k].place.buffer));
    Some(InWords { nest: short, words, corrections })
}

impl<'a> Factor<'a> {
    fn new(nest: &'a Nest, term: TermId, id: usize) -> Option<Self> {
        let TermKind::Apply(Convert(to), source) = &nest.terms[term].kind else { return None };
        let TermKind::Load { place, guard: None } = &nest.terms[source[0]].kind else {
            return None;
        };
        let element = nest.terms[source[0]].element;
        let is_direct = !place.offset.any_symbol(&mut |symbol| matches!(symbol, Symbol::Data(_)));
        let suits = matches!((element, to), (Bf16, F32) | (I8 | U8 | I16, I32 | U32));
        (is_direct && suits && place.offset.uses(Symbol::Loop(id))).then_some(Self {
            term,
            place,
            element,
        })
    }

    /// The word of its neighbours along loop `id`, which had `extent` points. Zeros fill the last.
    fn word(&self, nest: &mut Nest, part: ElementType, (id, extent): (usize, usize)) -> TermId {
        let (count, counter) = (4 / part.bytes() as i64, nest.counter(id));
        let position = |at: i64| counter.clone() * count + at;
        let offset = |at| {
            self.place
                .offset
                .substitute(&mut |symbol, _| (symbol == Symbol::Loop(id)).then(|| position(at)))
        };
        let load = |nest: &mut Nest, offset, element, guard| {
            nest.push(
                TermKind::Load { place: Place { buffer: self.place.buffer, offset }, guard },
                element,
            )
        };
        let are_adjacent =
            extent as i64 % count == 0 && (1..count).all(|at| offset(at) == offset(0) + at);
        if are_adjacent
            && part.bytes() == self.element.bytes()
            && offset(0).modulo(count) == 0.into()
        {
            return load(nest, offset(0).div(count), U32, None);
        }
        let unsigned = if part == I8 { U8 } else { U16 };
        let to_bits = if part == Bf16 { Bitcast(unsigned) } else { Convert(unsigned) };
        let mut word = nest.push(TermKind::Constant(0), U32);
        for at in 0..count {
            let may_be_missing = position(at).is_within(extent as i64) != Some(true);
            let exists = may_be_missing
                .then(|| nest.push(TermKind::Within(position(at), extent as i64), Bool));
            let mut bits = load(nest, offset(at), self.element, exists);
            for op in [to_bits, Convert(U32)] {
                bits = nest.apply(op, &[bits]);
            }
            let shift = nest.push(TermKind::Constant(at as u64 * part.bits() as u64), U32);
            let raised = nest.apply(ShiftLeft, &[bits, shift]);
            let with_it = nest.apply(Or, &[raised, word]);
            word = exists.map_or(with_it, |exists| nest.apply(Select, &[exists, with_it, word]));
        }
        word
    }
}

/// The nests that add to a contraction's results `weight` times the sum of one factor.
fn add_multiple_of_sum(
    nest: &Nest,
    factor: TermId,
    weight: i32,
    temporary: impl FnOnce(usize) -> Buffer,
) -> [Nest; 2] {
    let varying = Dependence::new(nest).of_term(factor);
    let own = nest.loops_with(Role::Parallel).filter(|id| varying >> id & 1 == 1).collect_vec();
    let shape = own.iter().map(|&id| nest.loops[id].extent).collect_vec();
    let offset = Index::ravel(&own.iter().map(|&id| nest.counter(id)).collect_vec(), &shape);
    let sums = Place { buffer: temporary(4 * shape.iter().product::<usize>()), offset };

    let mut summing = nest.clone();
    let fold = summing.fold.as_mut().expect("a contraction is a fold");
    fold.inputs[0] = factor;
    let output = std::mem::replace(&mut fold.outputs[0], sums.clone());
    summing.tidy(|id| id);
    summing.reorder(&own.into_iter().chain(nest.loops_with(Role::Reduced)).collect_vec());

    let mut adding = Nest { loops: nest.loops.clone(), ..Nest::default() };
    let [result, sum] =
        [output.clone(), sums].map(|place| adding.push(TermKind::Load { place, guard: None }, I32));
    let weight = adding.push(TermKind::Constant((weight as u32).into()), I32);
    let multiple = adding.apply(Mul, &[sum, weight]);
    let value = adding.apply(Add, &[result, multiple]);
    adding.stores.push(Store { place: output, value, guard: None });
    adding.reorder(&nest.loops_with(Role::Parallel).collect_vec());
    [summing, adding]
}
