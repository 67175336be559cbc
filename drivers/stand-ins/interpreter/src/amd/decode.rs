//! Sorts instructions by their unit, and decodes those for control and between lanes.

use super::compute::{self, Computation};
use super::disassemble::Line;
use super::operand::{EXEC, Operand, VCC, Words, unknown};
use super::wave::{Machine, Step, WORK, Wave};
use crate::memory::DATA_ADDRESS;
use crate::{Result, each_lane, fault, require};

/// The starts of the names of those that only wait, steer caches and issue, or round as before.
const IDLE: [&str; 14] = [
    "s_nop",
    "v_nop",
    "s_wait",
    "s_delay_alu",
    "s_clause",
    "s_code_end",
    "s_set_inst_prefetch_distance",
    "s_barrier_signal",
    "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)",
    "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 2, 2), 0",
    "buffer_gl0_inv",
    "buffer_inv",
    "global_inv",
    "global_wb",
];

fn effect(effect: impl Fn(&mut Wave) -> Result<()> + Send + Sync + 'static) -> Step {
    Step::Effect(Box::new(move |wave, _| effect(wave)))
}

/// `mode` has a bit that keeps denormal operands, and one that keeps denormal results.
fn setting_denormals(mode: u64) -> Result<Step> {
    require!(mode == 0 || mode == 3, "the float mode is unknown");
    Ok(effect(move |wave| {
        wave.flushes = mode == 0;
        Ok(())
    }))
}

/// Each lane gets `from` as the lane that `source` names has it.
fn shuffling(
    to: Operand,
    from: Operand,
    source: impl Fn(&Wave, usize) -> usize + Send + Sync + 'static,
) -> Step {
    effect(move |wave| {
        wave.require_all_active()?;
        each_lane!(lane in wave.active() => wave.cells[WORK + lane] = wave.read(&from, source(wave, lane)));
        wave.write(&to, WORK, wave.active());
        Ok(())
    })
}

impl Machine {
    pub(super) fn decode(&self, line: &Line, lines: &[Line]) -> Result<Step> {
        if IDLE.iter().any(|start| line.text.starts_with(start)) {
            return Ok(Step::Nothing);
        }
        if let Some((first, second)) = line.text.split_once(" :: ") {
            let mut both = self.vector(&Words::new(first))?;
            both.extend(self.vector(&Words::new(second))?);
            return Ok(compute::step(false, both));
        }
        let words = Words::new(&line.text);
        let parts: Vec<&str> = words.name.splitn(3, '_').collect();
        match parts[..] {
            ["s", "endpgm"] => Ok(Step::End),
            ["s", "barrier"] | ["s", "barrier", "wait"] => Ok(Step::Barrier),
            ["s", "branch"] => self.branch("", line, lines),
            ["s", "cbranch", condition] => self.branch(condition, line, lines),
            ["s", "denorm", "mode"] if line.immediate >> 2 == 3 => {
                setting_denormals(u64::from(line.immediate) & 3)
            }
            ["s", "setreg", "imm32_b32"] if words.operands[0] == "hwreg(HW_REG_MODE, 4, 2)" => {
                setting_denormals(crate::parse_integer(&words.operands[1]).ok_or_else(unknown)?)
            }
            ["s", "getpc", _] => {
                let next = Operand::new(
                    super::operand::Place::Constant(DATA_ADDRESS + line.address as u64 + 4),
                    2,
                );
                let to = self.operands(&words, "b64")?[0];
                Ok(compute::step(true, vec![Computation::new(to, &[next], |a, _, _| a)?]))
            }
            ["s", "load", _] => self.scalar_load(&words),
            ["s", _, _] => Ok(compute::step(true, self.scalar(&words)?)),
            ["global" | "scratch" | "buffer", "load" | "store", _] => self.vector_access(&words),
            ["global", "atomic", name] => self.atomic(&words, name),
            ["ds", "swizzle" | "bpermute", _]
            | ["v", "readlane" | "readfirstlane" | "writelane" | "mbcnt", _] => {
                self.across_lanes(parts[1], &words, line.immediate.into())
            }
            ["ds", op, _]
                if ["read", "write", "load", "store"].iter().any(|known| op.starts_with(known)) =>
            {
                self.shared_access(&words)
            }
            ["v", "mfma" | "wmma", _] => self.multiply_matrices(&words),
            ["v", _, _] => Ok(compute::step(false, self.vector(&words)?)),
            _ => Err(unknown()),
        }
    }

    fn branch(&self, condition: &str, line: &Line, lines: &[Line]) -> Result<Step> {
        let on = match condition {
            "" => Operand::ZERO,
            "scc0" | "scc1" => Operand::SCC,
            "vccz" | "vccnz" => self.mask_operand(VCC),
            "execz" | "execnz" => self.mask_operand(EXEC),
            _ => return Err(unknown()),
        };
        let address = line.address.wrapping_add_signed(4 + 4 * isize::from(line.immediate as i16));
        let target = lines.binary_search_by_key(&address, |line| line.address);
        let target = target.map_err(|_| fault!("no instruction starts where it leads"))?;
        Ok(Step::Branch { on, if_zero: !condition.ends_with("nz") && condition != "scc1", target })
    }

    fn across_lanes(&self, op: &str, words: &Words, immediate: usize) -> Result<Step> {
        let (x, lanes) = (self.operands(words, "b32")?, self.lanes);
        let (to, from, third) = (x[0], x[1], x.get(2).copied());
        let named_lane = move |wave: &Wave| match third {
            Some(lane) => wave.uniform(&lane) as usize % lanes,
            None => wave.active().trailing_zeros() as usize % lanes,
        };
        Ok(match (op, third) {
            // Five bits each to keep, to set and to flip.
            ("swizzle", _) if immediate < 1 << 15 => shuffling(to, from, move |_, lane| {
                (lane & (immediate | 32) | immediate >> 5 & 31) ^ immediate >> 10
            }),
            ("bpermute", Some(data)) => shuffling(to, data, move |wave, lane| {
                (wave.read(&from, lane) as usize + immediate) / 4 % lanes
            }),
            ("readlane" | "readfirstlane", _) => effect(move |wave| {
                wave.cells[WORK] = wave.read(&from, named_lane(wave));
                wave.write(&to, WORK, 1);
                Ok(())
            }),
            // Adds how many bits of one half of a mask belong to lower lanes.
            ("mbcnt", Some(start)) => {
                let shift = if words.name.contains("_hi_") { 32 } else { 0 };
                effect(move |wave| {
                    each_lane!(lane in wave.active() => {
                        let lower = u64::from(wave.read(&from, lane) as u32) << shift & ((1 << lane) - 1);
                        wave.cells[WORK + lane] = wave.read(&start, lane).wrapping_add(lower.count_ones().into());
                    });
                    wave.write(&to, WORK, wave.active());
                    Ok(())
                })
            }
            ("writelane", _) => effect(move |wave| {
                let lane = named_lane(wave);
                wave.cells[WORK + lane] = wave.uniform(&from);
                wave.write(&to, WORK, 1 << lane);
                Ok(())
            }),
            _ => return Err(unknown()),
        })
    }
}
