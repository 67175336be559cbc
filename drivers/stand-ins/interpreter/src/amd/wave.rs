//! A wave's registers, and the loop that runs it.

use ferrule_program::GpuArchitecture;

use super::disassemble::Line;
use super::operand::{EXEC, Operand, Place, SCC};
use crate::lanewise::half;
use crate::memory::{PARAMETERS_ADDRESS, Spaces};
use crate::{Code, Pause, Result, Subgroup, UNWRITTEN, each_lane, fault, require};

/// The hardware as a kernel's descriptor sets it up.
pub(super) struct Machine {
    pub gpu: GpuArchitecture,
    pub lanes: usize,
    /// The accumulators are the last of these.
    pub vector_registers: usize,
    pub first_accumulator: usize,
    /// The room that each lane has for spills.
    pub private_words: usize,
    pub flushes: bool,
    pub arguments_register: usize,
    pub block_register: Option<usize>,
}

pub(super) type Effect = Box<dyn Fn(&mut Wave, &mut Spaces) -> Result<()> + Send + Sync>;

pub(super) enum Step {
    Nothing,
    Effect(Effect),
    /// Goes to `target` if whether `on` is zero is `if_zero`.
    Branch {
        on: Operand,
        if_zero: bool,
        target: usize,
    },
    Barrier,
    End,
}

pub(super) struct Program {
    pub machine: Machine,
    pub steps: Box<[Step]>,
    pub lines: Vec<Line>,
}

/// The cells hold the scalar registers, some rows to work in, and the vector registers.
pub(super) const ROW: usize = 64;
pub(super) const WORK: usize = 3 * ROW;
pub(super) const VECTORS: usize = WORK + 8 * ROW;

pub(super) struct Wave<'a> {
    program: &'a Program,
    next: usize,
    threads: u64,
    /// Its first thread.
    pub number: u32,
    pub flushes: bool,
    /// A register is the low 32 bits of a cell.
    pub cells: Box<[u64]>,
    pub private: Box<[u64]>,
}

impl Code for Program {
    fn start(&self, block: u32, first: u32, threads: u32) -> Box<dyn Subgroup + '_> {
        let machine = &self.machine;
        let mut wave = Wave {
            program: self,
            next: 0,
            threads: u64::MAX >> (64 - threads),
            number: first,
            flushes: machine.flushes,
            cells: [UNWRITTEN].repeat(VECTORS + ROW * machine.vector_registers).into(),
            private: [UNWRITTEN].repeat(ROW * machine.private_words).into(),
        };
        wave.set_scalar(EXEC, 2, wave.threads);
        wave.set_scalar(machine.arguments_register, 2, PARAMETERS_ADDRESS);
        machine.block_register.inspect(|&register| wave.set_scalar(register, 1, block.into()));
        wave.cells[SCC] = 0;
        each_lane!(lane in wave.threads => wave.cells[VECTORS + lane] = first as u64 + lane as u64);
        Box::new(wave)
    }
}

impl Subgroup for Wave<'_> {
    fn resume(&mut self, spaces: &mut Spaces) -> Result<Pause> {
        let Program { steps, lines, .. } = self.program;
        loop {
            let at = self.next;
            require!(at < steps.len(), "a wave runs off the end of the kernel");
            self.next += 1;
            match &steps[at] {
                Step::Nothing => {}
                Step::Effect(effect) => {
                    if let Err(fault) = effect(self, spaces) {
                        return Err(fault.at(&lines[at].text));
                    }
                }
                Step::Branch { on, if_zero, target } => {
                    if (self.uniform(on) == 0) == *if_zero {
                        self.next = *target;
                    }
                }
                Step::Barrier if self.active() == self.threads => return Ok(Pause::Barrier(at)),
                Step::Barrier => return Err(fault!("only some threads reach a barrier")),
                Step::End => return Ok(Pause::Ended),
            }
        }
    }
}

impl Wave<'_> {
    pub fn all_lanes(&self) -> u64 {
        u64::MAX >> (64 - self.program.machine.lanes)
    }

    pub fn active(&self) -> u64 {
        self.scalar(EXEC, 2) & self.all_lanes()
    }

    pub fn require_all_active(&self) -> Result<()> {
        require!(self.active() == self.all_lanes(), "only some threads of a wave arrive");
        Ok(())
    }

    fn scalar(&self, first: usize, words: usize) -> u64 {
        self.cells[first] as u32 as u64 | if words > 1 { self.cells[first + 1] << 32 } else { 0 }
    }

    pub fn set_scalar(&mut self, first: usize, words: usize, bits: u64) {
        self.cells[first] = bits;
        if words > 1 {
            self.cells[first + 1] = bits >> 32;
        }
    }

    /// A constant, or all the bits of scalar registers.
    pub fn uniform(&self, x: &Operand) -> u64 {
        match x.place {
            Place::Mask(first) => self.scalar(first, x.words),
            _ => self.read(x, 0),
        }
    }

    pub fn read(&self, x: &Operand, lane: usize) -> u64 {
        let mut bits = match x.place {
            Place::Vector(first) => {
                let low = VECTORS + first * ROW + lane;
                self.cells[low] as u32 as u64
                    | if x.words > 1 { self.cells[low + ROW] << 32 } else { 0 }
            }
            Place::Scalar(first) => self.scalar(first, x.words),
            Place::Mask(first) => return self.cells[first + lane / 32] >> (lane % 32) & 1,
            Place::Constant(bits) => bits,
        };
        if let Some(shift) = x.half {
            bits >>= shift;
        }
        if x.widens {
            bits = half(bits).to_bits() as u64;
        }
        bits & !x.clears ^ x.flips
    }

    /// Writes the lanes of a row of cells to an operand. A mask gets zeros for the other lanes.
    pub fn write(&mut self, to: &Operand, row: usize, lanes: u64) {
        let cells = &mut *self.cells;
        match (to.place, to.half) {
            (Place::Vector(first), Some(shift)) => each_lane!(lane in lanes => {
                let cell = VECTORS + first * ROW + lane;
                cells[cell] = cells[cell] & !(0xffff << shift) | (cells[row + lane] & 0xffff) << shift;
            }),
            (Place::Vector(first), None) => each_lane!(lane in lanes => {
                cells[VECTORS + first * ROW + lane] = cells[row + lane];
                if to.words > 1 {
                    cells[VECTORS + (first + 1) * ROW + lane] = cells[row + lane] >> 32;
                }
            }),
            (Place::Mask(first), _) => {
                let mut bits = 0;
                each_lane!(lane in lanes => bits |= (cells[row + lane] & 1) << lane);
                self.set_scalar(first, to.words, bits);
            }
            (Place::Scalar(first), _) => self.set_scalar(first, to.words, self.cells[row]),
            (Place::Constant(_), _) => {}
        }
    }
}
