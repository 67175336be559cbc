//! Runs a warp. Its threads part at branches, and those furthest behind run first, so that they
//! meet again.

use crate::memory::Spaces;
use crate::{Code, Pause, Result, Subgroup, fault, require};

pub(super) const LANES: usize = 32;
pub(super) const ALL_LANES: u64 = (1 << LANES) - 1;

/// Where a register's lanes start among a warp's.
pub(super) type Row = usize;

pub(super) const THREAD_ROW: Row = 0;
pub(super) const BLOCK_ROW: Row = LANES;

/// Takes a warp's registers, and the mask of the lanes to run.
pub(super) type Effect = Box<dyn Fn(&mut [u64], u64, &mut Spaces) -> Result<()> + Send + Sync>;

pub(super) enum Action {
    Plain(Effect),
    /// Waits for all 32 threads.
    Collective(Effect),
    Barrier,
    Branch(usize),
    Return,
}

pub(super) struct Step {
    /// A predicate, and the value for which a thread takes the step.
    pub guard: Option<(Row, u64)>,
    pub action: Action,
}

pub(super) struct Program {
    pub registers: Vec<u64>,
    pub steps: Box<[Step]>,
    pub texts: Vec<String>,
}

struct Warp<'a> {
    program: &'a Program,
    registers: Box<[u64]>,
    threads: u64,
    /// The place in the code and the mask of each set of threads that has not returned.
    paths: Vec<(usize, u64)>,
}

impl Code for Program {
    fn start(&self, block: u32, first: u32, threads: u32) -> Box<dyn Subgroup + '_> {
        let mut registers: Box<[u64]> = self.registers[..].into();
        crate::each_lane!(lane in ALL_LANES => {
            registers[THREAD_ROW + lane] = first as u64 + lane as u64;
            registers[BLOCK_ROW + lane] = block as u64;
        });
        let threads = (1 << threads) - 1;
        Box::new(Warp { program: self, registers, threads, paths: vec![(0, threads)] })
    }
}

impl Subgroup for Warp<'_> {
    fn resume(&mut self, spaces: &mut Spaces) -> Result<Pause> {
        while let Some(&(first, _)) = self.paths.first() {
            let is_ready = |&(at, mask): &(usize, u64)| !self.must_wait(at, mask);
            let Some(ready) = self.paths.iter().position(is_ready) else {
                return Err(
                    fault!("only some threads of a warp arrive").at(&self.program.texts[first])
                );
            };
            let (at, mask) = self.paths.remove(ready);
            if let Some(barrier) = self.follow(at, mask, spaces)? {
                return Ok(Pause::Barrier(barrier));
            }
        }
        Ok(Pause::Ended)
    }
}

impl Warp<'_> {
    fn must_wait(&self, at: usize, mask: u64) -> bool {
        match self.program.steps.get(at).map(|step| &step.action) {
            Some(Action::Collective(_)) => mask != ALL_LANES,
            Some(Action::Barrier) => mask != self.threads,
            _ => false,
        }
    }

    fn park(&mut self, at: usize, mask: u64) {
        match self.paths.binary_search_by_key(&at, |path| path.0) {
            Ok(known) => self.paths[known].1 |= mask,
            Err(place) if mask != 0 => self.paths.insert(place, (at, mask)),
            Err(_) => {}
        }
    }

    /// Runs threads until they part, meet others, wait or return. Gives the barrier that they reach.
    fn follow(&mut self, mut at: usize, mask: u64, spaces: &mut Spaces) -> Result<Option<usize>> {
        let Program { steps, texts, .. } = self.program;
        let others = self.paths.iter().map(|path| path.0).find(|&other| other > at);
        let meeting = others.unwrap_or(usize::MAX);
        while at != meeting && (mask == ALL_LANES || !self.must_wait(at, mask)) {
            require!(at < steps.len(), "a thread runs off the end of the kernel");
            let mut active = mask;
            if let Some((row, value)) = steps[at].guard {
                crate::each_lane!(lane in mask => active ^= (self.registers[row + lane] & 1 ^ value) << lane);
            }
            match &steps[at].action {
                Action::Plain(effect) | Action::Collective(effect) => {
                    if let Err(fault) = effect(&mut self.registers, active, spaces) {
                        return Err(fault.at(&texts[at]));
                    }
                }
                Action::Barrier => {
                    self.park(at + 1, mask);
                    return Ok(Some(at));
                }
                Action::Branch(_) | Action::Return if active == 0 => {}
                action => {
                    if let Action::Branch(target) = action {
                        self.park(*target, active);
                    }
                    self.park(at + 1, mask & !active);
                    return Ok(None);
                }
            }
            at += 1;
        }
        self.park(at, mask);
        Ok(None)
    }
}
