//! Calls, loops and branches, through which the sizes of dynamic axes travel as further values.

use ferrule_graph::{Builder, Value};
use itertools::Itertools;

use super::dynamic::{Array, DynamicAxes};
use super::proto::Instruction;
use super::{Binding, Function, Importer, flatten};
use crate::error::{Result, ensure, invalid};
use crate::lower::{Closure, control};

impl Function {
    /// `arguments` have the dynamic axes that it was imported for.
    fn call(&self, b: &mut Builder, arguments: &[Array]) -> Result<Vec<Array>> {
        let arguments = DynamicAxes::of(arguments).pack(b, arguments)?;
        Ok(self.result_axes.unpack(&self.closure.call(b, &arguments)?))
    }
}

impl Importer {
    pub(super) fn call(
        &mut self,
        b: &mut Builder,
        instruction: &Instruction,
        arguments: &[Array],
    ) -> Result<Vec<Array>> {
        let [callee] = instruction.callees[..] else {
            return Err(invalid!("it does not name one computation"));
        };
        self.function(callee, &DynamicAxes::of(arguments))?.call(b, arguments)
    }

    pub(super) fn while_loop(
        &mut self,
        b: &mut Builder,
        instruction: &Instruction,
        initial: &[Array],
    ) -> Result<Vec<Array>> {
        let [body, condition] = instruction.callees[..] else {
            return Err(invalid!("it does not name two computations"));
        };
        // An axis is dynamic throughout if any step makes it so.
        let mut axes = DynamicAxes::of(initial);
        let body = loop {
            let body = self.function(body, &axes)?;
            let wider = axes.union(&body.result_axes);
            if std::mem::replace(&mut axes, wider) == axes {
                break body;
            }
        };
        let (condition, carried) = (self.function(condition, &axes)?, axes.pack(b, initial)?);
        let mut step = body.closure.clone();
        if body.result_axes != axes {
            let mut inner = Builder::new(b.types(&carried));
            let arguments = axes.unpack(&inner.parameters().collect_vec());
            let next = body.call(&mut inner, &arguments)?;
            let next = axes.pack(&mut inner, &next)?;
            step = Closure::new(inner.finish(&next), Vec::new());
        }
        Ok(axes.unpack(&control::while_loop(b, &carried, &condition.closure, &step)?))
    }

    /// Each branch has an operand of its own, after the selector.
    pub(super) fn conditional(
        &mut self,
        b: &mut Builder,
        instruction: &Instruction,
        operands: &[&Binding],
    ) -> Result<Vec<Array>> {
        let count = instruction.callees.len();
        ensure!(operands.len() == count + 1, "it does not have an operand for each branch");
        let [Array { data: selector, .. }] = operands[0].arrays[..] else {
            return Err(invalid!("its selector is a tuple"));
        };
        let branches = instruction.callees.iter().zip(&operands[1..]).map(|(&id, operand)| {
            Ok((self.function(id, &DynamicAxes::of(&operand.arrays))?, &operand.arrays))
        });
        let branches: Vec<_> = branches.collect::<Result<_>>()?;
        let result_axes = branches.iter().map(|(function, _)| &function.result_axes);
        let axes = result_axes.fold(DynamicAxes::default(), |all, axes| all.union(axes));

        let captures =
            flatten(&operands[1..]).iter().flat_map(Array::values).sorted().collect_vec();
        let captures = captures.into_iter().dedup().collect_vec();
        let inside = |value: Value| Value(captures.partition_point(|&other| other < value) as u32);
        let closures = branches.iter().map(|(function, arguments)| {
            let mut inner = Builder::new(b.types(&captures));
            let arguments = arguments.iter().map(|array| array.map(inside)).collect_vec();
            let results = function.call(&mut inner, &arguments)?;
            let results = axes.pack(&mut inner, &results)?;
            Ok(Closure::new(inner.finish(&results), captures.clone()))
        });
        let closures: Vec<_> = closures.collect::<Result<_>>()?;
        let results = control::case(b, selector, &closures)?;
        Ok(axes.unpack(&results))
    }
}
