//! Fits a kernel to a target: cuts vectors into *pieces* of one register, and expands the optional
//! instructions. LLVM could do the first itself, but far more slowly.

use std::borrow::Cow;

use itertools::Itertools;
use smallvec::{SmallVec, smallvec};

use crate::expand::expansion;
use crate::{Binary, Block, Builder, Cast, Instruction, Kernel, Op, Scalar, Type, Value};

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub register_bits: usize,
    /// `RsqrtEstimate`, `Mantissa`, `Exponent` and `Scale`.
    pub has_optional_instructions: bool,
}

impl Capabilities {
    /// The lanes of a piece that fills a register. Masks mostly go with 32-bit values.
    fn piece_lanes(self, ty: Type) -> usize {
        let bits = if ty.scalar == Scalar::Bool { 32 } else { ty.scalar.bits() };
        ty.lanes.min(self.register_bits / bits)
    }
}

impl Kernel {
    /// An equal kernel that asks for no more than `capabilities`. Only the operand of an `Extract`,
    /// and masks, may still be wider than a register.
    pub fn legalized(&self, capabilities: Capabilities) -> Cow<'_, Self> {
        let mut fits = self.types.iter().all(|&ty| capabilities.piece_lanes(ty) == ty.lanes);
        if !capabilities.has_optional_instructions {
            self.body.walk(&mut |instruction| fits &= expansion(&instruction.op).is_none());
        }
        if fits {
            return Cow::Borrowed(self);
        }
        let pieces = vec![Pieces::new(); self.types.len()];
        let mut legalizer = Legalizer { kernel: self, capabilities, b: Builder::default(), pieces };
        legalizer.block(&self.body);
        Cow::Owned(legalizer.b.finish())
    }
}

/// The pieces of one value, which are all of one type.
type Pieces = SmallVec<[Value; 4]>;

struct Legalizer<'a> {
    kernel: &'a Kernel,
    capabilities: Capabilities,
    b: Builder,
    pieces: Vec<Pieces>,
}

impl Legalizer<'_> {
    fn register_lanes(&self, value: Value) -> usize {
        self.capabilities.piece_lanes(self.kernel.ty(value))
    }

    fn present_lanes(&self, value: Value) -> usize {
        self.kernel.ty(value).lanes / self.pieces[value.index()].len()
    }

    /// A value in pieces of `lanes`.
    fn cut(&mut self, value: Value, lanes: usize) -> Pieces {
        let (mut pieces, mut present) =
            (self.pieces[value.index()].clone(), self.present_lanes(value));
        let b = &mut self.b;
        while present < lanes {
            present *= 2;
            pieces = pieces.chunks(2).map(|pair| b.shuffle(pair[0], pair[1], 0..present)).collect();
        }
        if present == lanes {
            return pieces;
        }
        let starts = pieces.into_iter().cartesian_product((0..present).step_by(lanes));
        starts.map(|(piece, start)| b.shuffle(piece, piece, start..start + lanes)).collect()
    }

    /// The registers in which values enter or leave a block.
    fn registers(&mut self, values: &[Value]) -> Vec<Value> {
        values.iter().flat_map(|&value| self.cut(value, self.register_lanes(value))).collect()
    }

    fn record(&mut self, values: &[Value], registers: Vec<Value>) {
        let mut registers = registers.into_iter();
        for &value in values {
            let count = self.kernel.ty(value).lanes / self.register_lanes(value);
            self.pieces[value.index()] = registers.by_ref().take(count).collect();
        }
    }

    fn block(&mut self, block: &Block) -> Vec<Value> {
        block.instructions.iter().for_each(|instruction| self.instruction(instruction));
        self.registers(&block.results)
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let Instruction { op, operands, results } = instruction;
        match op {
            Op::Loop(body) => {
                let initial = self.registers(operands);
                let arguments = self.b.begin_loop(&initial);
                self.record(&body.arguments, arguments);
                let next = self.block(body);
                let last = self.b.end_loop(next[0], &next[1..]);
                self.record(results, last);
            }
            Op::If(branches) => {
                self.b.begin_if(self.pieces[operands[0].index()][0]);
                let first = self.block(&branches[0]);
                self.b.begin_else(&first);
                let second = self.block(&branches[1]);
                let chosen = self.b.end_if(&second);
                self.record(results, chosen);
            }
            Op::Store | Op::Scatter => _ = self.lanewise(instruction),
            _ => self.pieces[results[0].index()] = self.compute(instruction),
        }
    }

    fn compute(&mut self, instruction: &Instruction) -> Pieces {
        let Instruction { op, operands, results } = instruction;
        let ty = self.kernel.ty(results[0]);
        let piece = ty.scalar.lanes(self.register_lanes(results[0]));
        let from = || self.kernel.ty(operands[0]);
        match op {
            Op::LaneIndex => {
                let first = self.b.lane_index(piece);
                let starts = (0..ty.lanes as i64).step_by(piece.lanes);
                starts.map(|start| self.b.binary_integer(Binary::Add, first, start)).collect()
            }
            Op::Shuffle(picks) => {
                let lanes = from().lanes.min(self.present_lanes(operands[0]).max(piece.lanes));
                let sources = [self.cut(operands[0], lanes), self.cut(operands[1], lanes)].concat();
                picks.chunks(piece.lanes).map(|picks| self.pick(&sources, picks)).collect()
            }
            Op::Any => {
                let pieces = self.pieces[operands[0].index()].iter().copied();
                let union = pieces.reduce(|x, y| self.b.or(x, y)).expect("a value has a piece");
                smallvec![self.b.any(union)]
            }
            Op::Extract => {
                let whole = self.cut(operands[0], from().lanes)[0];
                smallvec![self.b.extract(whole, self.pieces[operands[1].index()][0])]
            }
            Op::Cast(Cast::Bits) if from().lanes != ty.lanes => {
                let has_mask = [from().scalar, ty.scalar].contains(&Scalar::Bool);
                let count = if has_mask { 1 } else { ty.lanes / piece.lanes };
                let pieces = self.cut(operands[0], from().lanes / count);
                pieces
                    .iter()
                    .map(|&x| self.b.reinterpret(x, ty.scalar.lanes(ty.lanes / count)))
                    .collect()
            }
            _ => self.lanewise(instruction),
        }
    }

    /// Lanes from `sources` laid end to end, by merging in one source after another.
    fn pick(&mut self, sources: &[Value], picks: &[u16]) -> Value {
        let lanes = self.b.ty(sources[0]).lanes;
        let place = |pick: &u16| (sources[usize::from(*pick) / lanes], usize::from(*pick) % lanes);
        let mut places: Vec<(Value, usize)> = picks.iter().map(place).collect();
        loop {
            let used: Pieces = places.iter().map(|place| place.0).unique().take(3).collect();
            let (x, y) = (used[0], used[used.len().min(2) - 1]);
            let index =
                |&(source, lane): &(Value, usize)| if source == x { lane } else { lanes + lane };
            if used.len() <= 2 {
                return self.b.shuffle(x, y, places.iter().map(index));
            }
            let is_merged = |place: &(Value, usize)| place.0 == x || place.0 == y;
            let picks = (0..lanes).map(|i| places.get(i).filter(|p| is_merged(p)).map_or(i, index));
            let merged = self.b.shuffle(x, y, picks);
            for (i, place) in places.iter_mut().enumerate().filter(|(_, place)| is_merged(place)) {
                *place = (merged, i);
            }
        }
    }

    /// The lanes that an instruction on `vectors` takes at once: a register of its widest type.
    /// Narrow types and masks mostly come from wide ones, and stay in the pieces they came in.
    fn step(&self, vectors: &[Value]) -> usize {
        let bits = |value: &&Value| self.kernel.ty(**value).scalar.bits();
        let Some(widest) = vectors.iter().max_by_key(bits) else { return 1 };
        let is_varied =
            |x: &&Value| self.pieces[x.index()].first().is_some_and(|&p| !self.b.is_uniform(p));
        let inherited = vectors.iter().filter(is_varied).map(|&x| self.present_lanes(x)).min();
        match (bits(&widest), inherited) {
            (1, Some(lanes)) => lanes,
            (..32, Some(lanes)) => lanes.min(self.register_lanes(*widest)),
            _ => self.register_lanes(*widest),
        }
    }

    /// An instruction on each piece of its vectors. All pieces share its scalar operands.
    fn lanewise(&mut self, Instruction { op, operands, results }: &Instruction) -> Pieces {
        let kernel = self.kernel;
        let vectors: Pieces =
            operands.iter().chain(results).copied().filter(|&x| kernel.ty(x).lanes > 1).collect();
        let (lanes, step) =
            (vectors.first().map_or(1, |&x| kernel.ty(x).lanes), self.step(&vectors));
        let cuts: SmallVec<[Pieces; 4]> =
            operands.iter().map(|&x| self.cut(x, step.min(kernel.ty(x).lanes))).collect();
        let types: SmallVec<[Type; 1]> =
            results.iter().map(|&x| kernel.ty(x).scalar.lanes(step)).collect();
        let mut pieces = Pieces::new();
        for i in 0..lanes / step {
            let mut inputs: Pieces = cuts.iter().map(|cut| cut[i % cut.len()]).collect();
            if matches!(op, Op::Load { .. } | Op::Store) && i > 0 {
                let element =
                    kernel.ty(results.first().copied().unwrap_or_else(|| operands[1])).scalar;
                let bytes = self.b.index((i * step * element.bits() / 8) as i64);
                inputs[0] = self.b.offset(inputs[0], bytes);
            }
            match (op, expansion(op).filter(|_| !self.capabilities.has_optional_instructions)) {
                (_, Some(expand)) => pieces.push(expand(&mut self.b, &inputs)),
                (Op::Load { invariant: false } | Op::Gather { invariant: false }, _)
                | (Op::Pin | Op::Store | Op::Scatter, _) => {
                    pieces.extend(self.b.ordered(op.clone(), &inputs, &types))
                }
                _ => pieces.push(self.b.pure(op.clone(), &inputs, types[0])),
            }
        }
        pieces
    }
}
