//! Checks that a program keeps the promises in the documentation of its types.

use crate::{HostCall, Program, Region, Slot, Step, Storage, TensorType};

#[derive(Debug, thiserror::Error)]
#[error("invalid program: {0}")]
pub struct InvalidProgram(String);

type Checked<T = ()> = Result<T, InvalidProgram>;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(InvalidProgram(format!($($message)+)));
        }
    };
}

impl Program {
    /// Checks every index and size, and that nothing read-only is written. What a kernel does with
    /// its bindings is beyond checking.
    pub fn validate(&self) -> Checked {
        self.check_donors()?;
        for &(result, axis) in &self.signature.dynamic_axes {
            let port = self.signature.visible_results().get(result);
            require!(port.is_some_and(|port| axis < port.ty.rank()), "a dynamic axis is absent");
        }
        for (index, region) in self.plan.slots.iter().enumerate() {
            let end = region.offset.checked_add(region.bytes);
            let size = self.storage_bytes(region.storage)?;
            require!(end.is_some_and(|end| end <= size), "slot {index} reaches past its storage");
        }
        self.check_steps(&self.plan.steps)
    }

    fn check_donors(&self) -> Checked {
        let donors = &self.signature.donors;
        require!(donors.len() == self.signature.results.len(), "donors and results do not pair up");
        let mut donated = vec![false; self.signature.parameters.len()];
        for (result, &donor) in donors.iter().enumerate() {
            let bytes = self.storage_bytes(Storage::Result(result))?;
            let Some(donor) = donor else { continue };
            let fits = self.storage_bytes(Storage::Parameter(donor))? == bytes;
            require!(fits, "result {result} and its donor differ in size");
            require!(!donated[donor], "parameter {donor} is donated twice");
            donated[donor] = true;
        }
        for region in &self.plan.slots {
            let is_donated =
                matches!(region.storage, Storage::Parameter(i) if donated.get(i) == Some(&true));
            require!(!is_donated, "a slot names the donated {:?}", region.storage);
        }
        Ok(())
    }

    fn storage_bytes(&self, storage: Storage) -> Checked<usize> {
        let port_bytes = |ports: &[crate::Port], index: usize| ports.get(index)?.ty.checked_bytes();
        let bytes = match storage {
            Storage::Parameter(index) => port_bytes(&self.signature.parameters, index),
            Storage::Result(index) => port_bytes(&self.signature.results, index),
            Storage::Constant(index) => self.constants.get(index).map(|data| data.len()),
            Storage::Arena => Some(self.plan.arena_bytes),
        };
        bytes.ok_or_else(|| InvalidProgram(format!("{storage:?} is absent or too large")))
    }

    fn check_steps(&self, steps: &[Step]) -> Checked {
        steps.iter().try_for_each(|step| self.check_step(step))
    }

    fn check_step(&self, step: &Step) -> Checked {
        match step {
            Step::Dispatch(dispatch) => {
                let (kernel, variants) = (dispatch.kernel, &self.executable.variants);
                let exists = variants.iter().all(|variant| kernel < variant.kernels.len());
                require!(exists && !variants.is_empty(), "kernel {kernel} is absent");
                for binding in &dispatch.bindings {
                    self.region(binding.slot, binding.written)?;
                }
            }
            &Step::Copy { from, to } => {
                let same = self.region(from, false)?.bytes == self.region(to, true)?.bytes;
                require!(same, "{from:?} and {to:?} of a copy differ in size");
            }
            &Step::Swap(a, b) => {
                let (first, second) = (self.region(a, true)?, self.region(b, true)?);
                let in_arena = [first.storage, second.storage] == [Storage::Arena; 2];
                require!(in_arena && first.bytes == second.bytes, "{a:?} and {b:?} cannot swap");
            }
            Step::Routine { routine, operands, results } => {
                let sides = [
                    (operands, routine.operand_types(), false),
                    (results, routine.result_types(), true),
                ];
                for (slots, types, written) in sides {
                    require!(
                        slots.len() == types.len(),
                        "{routine:?} has the wrong number of slots"
                    );
                    slots.iter().zip(&types).try_for_each(|(s, ty)| self.holds(*s, ty, written))?;
                }
            }
            Step::Host { call, operands, results } => {
                require!(
                    self.can_make(call, operands, results),
                    "{call:?} does not fit the program"
                );
                operands.iter().try_for_each(|(slot, ty)| self.holds(*slot, ty, false))?;
                results.iter().try_for_each(|(slot, ty)| self.holds(*slot, ty, true))?;
            }
            Step::Repeat { body, .. } => self.check_steps(body)?,
            Step::While { condition, predicate, body } => {
                self.holds(*predicate, &TensorType::scalar(crate::ElementType::Bool), false)?;
                self.check_steps(condition)?;
                self.check_steps(body)?;
            }
            Step::Case { index, branches } => {
                self.holds(*index, &TensorType::scalar(crate::ElementType::I32), false)?;
                require!(!branches.is_empty(), "a case has no branch");
                branches.iter().try_for_each(|branch| self.check_steps(branch))?;
            }
        }
        Ok(())
    }

    fn can_make(
        &self,
        call: &HostCall,
        operands: &[(Slot, TensorType)],
        results: &[(Slot, TensorType)],
    ) -> bool {
        match (call, &self.signature.spread, operands, results) {
            (HostCall::Collective(collective), Some(spread), [(_, operand)], [(_, result)]) => {
                collective.fits(spread.devices, [operand, result])
            }
            (HostCall::Await, Some(_), [_], [_]) => true,
            _ => !call.is_among_devices(),
        }
    }

    fn holds(&self, slot: Slot, ty: &TensorType, written: bool) -> Checked {
        let size = self.region(slot, written)?.bytes;
        require!(ty.checked_bytes().is_some_and(|n| n <= size), "{slot:?} cannot hold {ty}");
        Ok(())
    }

    fn region(&self, slot: Slot, written: bool) -> Checked<&Region> {
        require!((slot.0 as usize) < self.plan.slots.len(), "{slot:?} is absent");
        let region = &self.plan.slots[slot.0 as usize];
        let is_writable = matches!(region.storage, Storage::Result(_) | Storage::Arena);
        require!(is_writable || !written, "{slot:?} is written, but lies in {:?}", region.storage);
        Ok(region)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use crate::*;

    pub fn example() -> Program {
        let port = Port::from(TensorType::new(ElementType::F32, &[4]));
        let region = |storage, offset| Region { storage, offset, bytes: 16 };
        let copy = |from, to| Step::Copy { from: Slot(from), to: Slot(to) };
        Program {
            name: "example".into(),
            signature: Signature {
                parameters: vec![port.clone(); 2],
                results: vec![port],
                donors: vec![Some(1)],
                ..Signature::default()
            },
            constants: vec![[7; 16].into()],
            executable: Executable::default(),
            plan: Plan {
                slots: vec![
                    region(Storage::Parameter(0), 0),
                    region(Storage::Constant(0), 0),
                    region(Storage::Arena, 0),
                    region(Storage::Arena, 64),
                    region(Storage::Result(0), 0),
                ],
                arena_bytes: 80,
                steps: vec![
                    copy(0, 2),
                    copy(1, 3),
                    Step::Repeat { count: 3, body: vec![Step::Swap(Slot(2), Slot(3))] },
                    copy(2, 4),
                ],
            },
            cost: Cost::default(),
        }
    }

    #[track_caller]
    fn check(expected: &str, spoil: impl FnOnce(&mut Program)) {
        let mut program = example();
        spoil(&mut program);
        let message = program.validate().unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }

    #[track_caller]
    fn check_step(expected: &str, step: Step) {
        let nested = Step::Case { index: Slot(2), branches: vec![vec![], vec![step]] };
        check(expected, |program| program.plan.steps.push(nested));
    }

    #[test]
    fn faults_of_storage_are_named() {
        example().validate().unwrap();
        check("slot 3 reaches past", |p| p.plan.slots[3].offset = usize::MAX);
        check("Constant(0) is absent", |p| p.constants.clear());
        check("do not pair up", |p| p.signature.donors.clear());
        check("Parameter(2) is absent", |p| p.signature.donors[0] = Some(2));
        check("names the donated Parameter(0)", |p| p.signature.donors[0] = Some(0));
        check("differ in size", |p| p.signature.parameters[1].ty.shape[0] = 5);
    }

    #[test]
    fn faults_of_steps_are_named() {
        check_step("Slot(9) is absent", Step::Copy { from: Slot(9), to: Slot(2) });
        check_step("Slot(0) is written", Step::Copy { from: Slot(2), to: Slot(0) });
        check_step("cannot swap", Step::Swap(Slot(2), Slot(4)));
        check_step("no branch", Step::Case { index: Slot(2), branches: vec![] });
        let results = vec![(Slot(2), TensorType::new(ElementType::F64, &[4]))];
        let call = HostCall::Receive { channel: 0 };
        check_step("cannot hold f64[4]", Step::Host { call, operands: vec![], results });
        let dispatch = Dispatch {
            kernel: 0,
            workgroups: [1; 3],
            bindings: vec![],
            constants: vec![],
            scratch_bytes: 0,
            nanoseconds: 0,
            origin: String::new(),
        };
        check_step("kernel 0 is absent", Step::Dispatch(dispatch));
    }
}
