//! One operation in the course of being imported.

use std::borrow::Cow;
use std::ops::Range;

use ferrule_graph::{Builder, Dims, TensorType, Value};

use super::Importer;
use crate::error::{Result, ensure, invalid};
use crate::lower::Closure;
use crate::mlir::{Attribute, Attributes, Module, Operation, OperationName, Type};

pub(super) struct Site<'s, 'm> {
    pub importer: &'s mut Importer<'m>,
    pub b: &'s mut Builder,
    pub module: &'m Module<'m>,
    pub operation: &'m Operation,
    pub name: &'m OperationName<'m>,
    pub attributes: Attributes<'m>,
    /// With tuples flattened.
    pub operands: Vec<Value>,
    /// As declared, with tuples flattened. Only VHLO's operations have them.
    pub result_types: Vec<TensorType>,
}

impl<'s, 'm> Site<'s, 'm> {
    pub fn new(
        importer: &'s mut Importer<'m>,
        b: &'s mut Builder,
        operation: &'m Operation,
    ) -> Result<Self> {
        let module = importer.module;
        let name = module.name(operation);
        let results = operation.results.clone().filter(|_| name.dialect == "vhlo");
        Ok(Self {
            result_types: module.leaves(results.map(|value| module.type_of(value)))?,
            attributes: module.attributes(operation)?,
            operands: importer.look_up(&operation.operands)?,
            importer,
            b,
            module,
            operation,
            name,
        })
    }

    /// Exactly `N` operands.
    pub fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        let count = self.operands.len();
        self.operands[..].try_into().map_err(|_| invalid!("it has {count} operands, not {N}"))
    }

    /// The first `N` operands, and the rest.
    pub fn leading_operands<const N: usize>(&self) -> Result<([Value; N], Vec<Value>)> {
        let split = self.operands.split_first_chunk().map(|(first, rest)| (*first, rest.to_vec()));
        split.ok_or_else(|| invalid!("it has fewer than {N} operands"))
    }

    pub fn first_operand(&self) -> Result<Value> {
        self.operands.first().copied().ok_or_else(|| invalid!("it has no operands"))
    }

    /// The positions in `operands` of the part of one operand that `path` leads to through tuples.
    pub fn member_of_operand(&self, operand: usize, path: &[usize]) -> Result<Range<usize>> {
        let types = self.operation.operands.iter().map(|&value| self.module.type_of(value));
        self.member(types.collect(), &[&[operand], path].concat())
    }

    /// The same in `result_types`. Several results count as one tuple.
    pub fn member_of_results(&self, path: &[usize]) -> Result<Range<usize>> {
        let types: Vec<_> =
            self.operation.results.clone().map(|v| self.module.type_of(v)).collect();
        let only: &[usize] = if types.len() == 1 { &[0] } else { &[] };
        self.member(types, &[only, path].concat())
    }

    fn member(&self, mut types: Vec<&'m Type>, path: &[usize]) -> Result<Range<usize>> {
        let count = |types: &[&Type]| -> Result<usize> {
            types.iter().map(|ty| self.module.leaf_count(ty)).sum()
        };
        let mut member = 0..count(&types)?;
        for &index in path {
            ensure!(index < types.len(), "there is no member {index} in a tuple");
            member.start += count(&types[..index])?;
            member.end = member.start + count(&types[index..=index])?;
            types = self.module.members(types[index]).collect();
        }
        Ok(member)
    }

    /// The type of the only result.
    pub fn result_type(&self) -> Result<TensorType> {
        ensure!(self.result_types.len() == 1, "it has {} results", self.result_types.len());
        Ok(self.result_types[0].clone())
    }

    pub fn attribute(&self, name: &str) -> Result<Attribute<'m>> {
        self.attributes.get(name)
    }

    pub fn size(&self, name: &str) -> Result<usize> {
        self.attribute(name)?.size()
    }

    pub fn dims(&self, name: &str) -> Result<Dims> {
        self.attribute(name)?.dims()
    }

    /// All the regions, each capturing the same values.
    pub fn regions(&mut self) -> Result<Vec<Closure>> {
        self.importer.closures(self.b, &self.operation.regions)
    }

    /// One region, capturing only what it uses.
    pub fn region(&mut self, index: usize) -> Result<Closure> {
        let region = self.operation.regions.get(index..=index);
        let region = region.ok_or_else(|| invalid!("a region is missing"))?;
        Ok(self.importer.closures(self.b, region)?.remove(0))
    }

    /// Imports the only region in place, with the operands for its arguments.
    pub fn inline_region(&mut self) -> Result<Vec<Value>> {
        let [region] = &self.operation.regions[..] else {
            return Err(invalid!("it does not have one region"));
        };
        let count = if region.arguments.is_empty() { 0 } else { self.operands.len() };
        self.importer.region(self.b, region, &self.operands[..count])
    }

    /// The function that an attribute names.
    pub fn function(&mut self, name: Attribute<'m>) -> Result<Closure> {
        self.importer.function(name.string()?)
    }

    /// Calls the function that the attribute `callee` names, with the operands.
    pub fn call(&mut self, callee: &str) -> Result<Vec<Value>> {
        self.function(self.attribute(callee)?)?.call(self.b, &self.operands)
    }
}

/// The name of a custom call's target or of a composite.
pub(super) fn target<'m>(module: &'m Module<'m>, operation: &Operation) -> Option<Cow<'m, str>> {
    let attributes = module.attributes(operation).ok()?;
    attributes.find("call_target_name").or(attributes.find("name"))?.text().ok()
}
