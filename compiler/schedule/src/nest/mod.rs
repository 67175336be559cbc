//! Loop nests: what fusion produces and a schedule orders.
//!
//! A nest says what to compute at each point of an iteration space, and nothing of how to walk it.

mod append;
mod index_terms;
mod reshape;
mod split;
mod text;
mod tidy;

use ferrule_graph::{ElementType, Elementwise, Factors, Region};
use ferrule_kernel::{Index, Symbol};
use smallvec::SmallVec;

use crate::elementwise;
use crate::task::Buffer;

/// An index into [`Nest::terms`].
pub type TermId = usize;

/// A set of a nest's loops, one bit each.
pub type LoopSet = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Its points touch different elements.
    Parallel,
    /// The nest's fold runs along it.
    Reduced,
    /// Its points may update one element, so they run one by one.
    Ordered,
    /// Parallel, but only for one point of the ordered loops.
    Window,
}

/// Its counter is `Symbol::Loop` of its position. No extent is below 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub extent: usize,
    pub role: Role,
}

/// An element of a buffer. `Symbol::Data` in the offset names a term.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub buffer: Buffer,
    pub offset: Index,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub kind: TermKind,
    pub element: ElementType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TermKind {
    Constant(u64),
    Index(Index),
    /// Whether an index lies in `0..extent`.
    Within(Index, i64),
    /// Where the guard is false the place may not exist, and the value is arbitrary.
    Load {
        place: Place,
        guard: Option<TermId>,
    },
    Apply(Elementwise, SmallVec<[TermId; 3]>),
    /// One of the fold's totals, for the stores whose places are the same all along the fold. Only
    /// GPU schedules make these.
    Total(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub place: Place,
    pub value: TermId,
    pub guard: Option<TermId>,
}

/// Combines terms along the reduced loops.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fold {
    pub inputs: Vec<TermId>,
    pub initial: Vec<TermId>,
    pub combiner: Region,
    /// Combines two partial results, each started from `initial`. Without it, order matters.
    pub merge: Option<Region>,
    pub outputs: Vec<Place>,
    /// Whether every prefix is stored, rather than only the total.
    pub is_scan: bool,
    /// How far a sum of products may round its factors.
    pub factors: Factors,
}

/// At each point, all terms are evaluated before any is stored. A term uses only earlier terms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Nest {
    pub loops: Vec<Loop>,
    pub terms: Vec<Term>,
    pub stores: Vec<Store>,
    pub fold: Option<Fold>,
    /// The loop whose neighbouring points share a vector, once a schedule has chosen it.
    pub vector_loop: Option<usize>,
    /// Whether points may update one element at once, in any order. Only GPU schedules set this.
    pub is_atomic: bool,
    pub origin: ferrule_graph::Origin,
}

/// One load or store of a nest.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    pub place: &'a Place,
    pub element: ElementType,
    /// The term, if it is a load.
    pub load: Option<TermId>,
}

impl TermKind {
    pub fn index(&self) -> Option<&Index> {
        match self {
            Self::Index(index) | Self::Within(index, _) => Some(index),
            Self::Load { place, .. } => Some(&place.offset),
            Self::Constant(_) | Self::Apply(..) | Self::Total(_) => None,
        }
    }

    fn index_mut(&mut self) -> Option<&mut Index> {
        match self {
            Self::Index(index) | Self::Within(index, _) => Some(index),
            Self::Load { place, .. } => Some(&mut place.offset),
            Self::Constant(_) | Self::Apply(..) | Self::Total(_) => None,
        }
    }

    /// Visits the terms that it uses, those in its index too.
    pub fn for_each_operand(&self, mut visit: impl FnMut(TermId)) {
        self.operands().iter().copied().for_each(&mut visit);
        self.index().into_iter().for_each(|index| {
            index.for_each_symbol(|symbol| {
                if let Symbol::Data(id) = symbol {
                    visit(id)
                }
            })
        });
    }

    pub fn operands(&self) -> &[TermId] {
        match self {
            Self::Apply(_, operands) => operands,
            Self::Load { guard, .. } => guard.as_slice(),
            _ => &[],
        }
    }

    fn operands_mut(&mut self) -> &mut [TermId] {
        match self {
            Self::Apply(_, operands) => operands,
            Self::Load { guard, .. } => guard.as_mut_slice(),
            _ => &mut [],
        }
    }
}

impl Nest {
    /// Moves `count` elements from one buffer to another.
    pub fn copy(from: Buffer, to: Buffer, element: ElementType, count: usize) -> Self {
        let mut nest = Self::default();
        let offset = nest.add_loop(count, Role::Parallel);
        let place = Place { buffer: from, offset: offset.clone() };
        nest.terms.push(Term { kind: TermKind::Load { place, guard: None }, element });
        nest.stores.push(Store { place: Place { buffer: to, offset }, value: 0, guard: None });
        nest
    }

    /// Appends a loop, unless it would run once, and gives its counter.
    pub fn add_loop(&mut self, extent: usize, role: Role) -> Index {
        let counter = Index::symbol(Symbol::Loop(self.loops.len()), extent);
        self.loops.extend((extent > 1).then_some(Loop { extent, role }));
        counter
    }

    pub fn push(&mut self, kind: TermKind, element: ElementType) -> TermId {
        self.terms.push(Term { kind, element });
        self.terms.len() - 1
    }

    pub fn apply(&mut self, op: Elementwise, operands: &[TermId]) -> TermId {
        let element = op.result_element(self.terms[operands[operands.len() - 1]].element);
        self.push(TermKind::Apply(op, operands.into()), element)
    }

    pub fn counter(&self, id: usize) -> Index {
        Index::symbol(Symbol::Loop(id), self.loops[id].extent)
    }

    pub fn loops_with(&self, role: Role) -> impl DoubleEndedIterator<Item = usize> + Clone + '_ {
        (0..self.loops.len()).filter(move |&id| self.loops[id].role == role)
    }

    /// How many points a set of loops has.
    pub fn points_of(&self, set: LoopSet) -> f64 {
        let members = self.loops.iter().enumerate().filter(|(id, _)| set >> id & 1 == 1);
        members.map(|(_, member)| member.extent as f64).product()
    }

    pub fn points(&self) -> f64 {
        self.points_of(LoopSet::MAX)
    }

    pub fn accesses(&self) -> impl Iterator<Item = Access<'_>> {
        let loads = self.terms.iter().enumerate().filter_map(|(id, term)| match &term.kind {
            TermKind::Load { place, .. } => {
                Some(Access { place, element: term.element, load: Some(id) })
            }
            _ => None,
        });
        let stores = self.stores.iter().map(|store| (&store.place, store.value));
        let outputs =
            self.fold.iter().flat_map(|f| f.outputs.iter().zip(f.initial.iter().copied()));
        let written = |(place, id): (_, TermId)| Access {
            place,
            element: self.terms[id].element,
            load: None,
        };
        loads.chain(stores.chain(outputs).map(written))
    }

    /// Whether it reads each element of the old buffer only at the point where it writes that of the new.
    pub fn overwrites_in_step(
        &self,
        is_new: impl Fn(Buffer) -> bool,
        is_old: impl Fn(Buffer) -> bool,
    ) -> bool {
        let mut written = self.accesses().filter(|access| is_new(access.place.buffer));
        let is_stored = self.stores.iter().any(|store| is_new(store.place.buffer));
        let (true, Some(store), None) = (is_stored, written.next(), written.next()) else {
            return false;
        };
        self.accesses().filter(|access| is_old(access.place.buffer)).all(|access| {
            access.load.is_some()
                && access.place.offset == store.place.offset
                && access.element.bytes() == store.element.bytes()
        })
    }

    pub fn places_mut(&mut self) -> impl Iterator<Item = &mut Place> {
        let loads = self.terms.iter_mut().filter_map(|term| match &mut term.kind {
            TermKind::Load { place, .. } => Some(place),
            _ => None,
        });
        let stores = self.stores.iter_mut().map(|store| &mut store.place);
        loads.chain(stores).chain(self.fold.iter_mut().flat_map(|fold| &mut fold.outputs))
    }

    fn indices(&self) -> impl Iterator<Item = &Index> {
        let written = self.accesses().filter(|access| access.load.is_none());
        self.terms
            .iter()
            .filter_map(|term| term.kind.index())
            .chain(written.map(|a| &a.place.offset))
    }

    fn indices_mut(&mut self) -> impl Iterator<Item = &mut Index> {
        let stores = self.stores.iter_mut().map(|store| &mut store.place);
        let written = stores.chain(self.fold.iter_mut().flat_map(|fold| &mut fold.outputs));
        let terms = self.terms.iter_mut().filter_map(|term| term.kind.index_mut());
        terms.chain(written.map(|place| &mut place.offset))
    }

    /// Roughly how many instructions a term takes, apart from moving memory.
    pub fn term_cost(&self, term: &Term) -> u32 {
        match &term.kind {
            TermKind::Apply(op, operands) => {
                elementwise::cost(*op, self.terms[operands[operands.len() - 1]].element)
            }
            TermKind::Index(index) | TermKind::Within(index, _) => 2 + 4 * index.divisions() as u32,
            TermKind::Constant(_) | TermKind::Load { .. } | TermKind::Total(_) => 0,
        }
    }

    /// Roughly how many instructions one point takes.
    pub fn cost(&self) -> u32 {
        let terms: u32 = self.terms.iter().map(|term| self.term_cost(term)).sum();
        let combiner = self.fold.as_ref().map_or(0, |fold| fold.combiner.nodes().len());
        terms + (combiner + self.accesses().count()) as u32
    }
}

/// The loops along which each term of a nest changes.
pub struct Dependence(Vec<LoopSet>);

impl Dependence {
    pub fn new(nest: &Nest) -> Self {
        let mut sets = Self(Vec::with_capacity(nest.terms.len()));
        for term in &nest.terms {
            let operands = term.kind.operands();
            let own = match term.kind {
                TermKind::Total(_) => nest.loops_with(Role::Parallel).map(|id| 1 << id).sum(),
                _ => term.kind.index().map_or(0, |index| sets.of_index(index)),
            };
            sets.0.push(operands.iter().fold(own, |set, &operand| set | sets.0[operand]));
        }
        sets
    }

    pub fn of_term(&self, id: TermId) -> LoopSet {
        self.0[id]
    }

    pub fn of_index(&self, index: &Index) -> LoopSet {
        loops_of(index, |id| self.0[id])
    }

    pub fn of_access(&self, access: Access) -> LoopSet {
        access.load.map_or_else(|| self.of_index(&access.place.offset), |id| self.of_term(id))
    }

    /// The constant distance between the places at neighbouring points of a loop, if there is one.
    pub fn stride(&self, place: &Place, id: usize) -> Option<i64> {
        let is_indirect =
            |symbol| matches!(symbol, Symbol::Data(data) if self.0[data] >> id & 1 == 1);
        place
            .offset
            .stride(Symbol::Loop(id))
            .filter(|_| !place.offset.any_symbol(&mut { is_indirect }))
    }
}

/// The loops along which an index changes, given those of each term.
pub fn loops_of(index: &Index, of_term: impl Fn(TermId) -> LoopSet) -> LoopSet {
    let mut set = 0;
    index.for_each_symbol(|symbol| match symbol {
        Symbol::Loop(id) => set |= 1 << id,
        Symbol::Data(id) => set |= of_term(id),
        Symbol::Value(_) | Symbol::Lane => {}
    });
    set
}
