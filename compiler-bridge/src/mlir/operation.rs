//! Operations, regions and values.

use std::mem;
use std::ops::Range;

use super::{Cursor, Indices, MAX_NESTING, Module, since};
use crate::error::{Result, unsupported};

/// Values are numbered across the whole module, in the order of their definitions.
pub(crate) type ValueId = usize;

#[derive(Default)]
pub(crate) struct Operation {
    pub(super) name: usize,
    pub(super) location: usize,
    pub(super) dictionary: Option<usize>,
    pub(super) properties: Option<usize>,
    pub operands: Indices,
    pub results: Range<ValueId>,
    pub regions: Vec<Region>,
}

/// A region of at most one block.
#[derive(Default)]
pub(crate) struct Region {
    pub arguments: Range<ValueId>,
    pub operations: Vec<Operation>,
    /// The values from outside that are used at any depth, in ascending order.
    pub captures: Vec<ValueId>,
}

/// The bits that say which parts of an operation are present.
mod has {
    pub const DICTIONARY: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_ORDERS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

impl<'m> Module<'m> {
    pub(super) fn read_operations(&mut self, mut cursor: Cursor<'m>, version: u64) -> Result<()> {
        let mut reader = Reader { module: self, version, scope: Vec::new(), depth: 0 };
        let top = reader.block(&mut cursor, 0, 0)?;
        match <[Operation; 1]>::try_from(top.operations) {
            Ok([root]) if self.name(&root).base == "module" && root.regions.len() == 1 => {
                self.root = root;
                Ok(())
            }
            _ => Err(cursor.error("the file does not hold one module")),
        }
    }
}

/// The file numbers values afresh in each isolated region. A region takes a run of numbers for
/// all of its own values, and the regions inside it number theirs after that run.
struct Run {
    numbers: Range<usize>,
    defined: Vec<ValueId>,
}

struct Reader<'r, 'm> {
    module: &'r mut Module<'m>,
    version: u64,
    /// The runs of the open regions, out to the nearest isolated one.
    scope: Vec<Run>,
    depth: usize,
}

impl Reader<'_, '_> {
    fn region(&mut self, cursor: &mut Cursor) -> Result<Region> {
        match cursor.varint()? {
            0 => Ok(Region::default()),
            1 => {
                let value_count = cursor.index()?;
                let first = self.scope.last().map_or(0, |run| run.numbers.end);
                self.block(cursor, first, value_count)
            }
            blocks => Err(unsupported!("a region has {blocks} blocks; only one is supported")),
        }
    }

    fn block(&mut self, cursor: &mut Cursor, first: usize, value_count: usize) -> Result<Region> {
        if self.depth == MAX_NESTING {
            return Err(unsupported!("regions nest more than {MAX_NESTING} deep"));
        }
        self.depth += 1;
        self.scope.push(Run { numbers: first..first.saturating_add(value_count), defined: vec![] });
        let (operation_count, has_arguments) = cursor.flagged()?;
        let start = self.module.value_count();
        if has_arguments {
            self.arguments(cursor)?;
        }
        let arguments = start..self.module.value_count();
        let mut region = Region { arguments, ..Region::default() };
        for _ in 0..operation_count {
            let (mut operation, has_regions) = self.operation(cursor)?;
            if has_regions {
                operation.regions = self.regions(cursor)?;
            }
            let nested = operation.regions.iter().flat_map(|region| &region.captures);
            region.captures.extend(operation.operands.iter().chain(nested).filter(|&&v| v < start));
            region.operations.push(operation);
        }
        region.captures.sort_unstable();
        region.captures.dedup();
        self.scope.pop();
        self.depth -= 1;
        Ok(region)
    }

    fn regions(&mut self, cursor: &mut Cursor) -> Result<Vec<Region>> {
        let (count, is_isolated) = cursor.flagged()?;
        let outer_scope = is_isolated.then(|| mem::take(&mut self.scope));
        let has_section = is_isolated && self.version >= since::REGION_SECTIONS;
        let cursor = if has_section { &mut cursor.section()?.1 } else { cursor };
        let mut regions = Vec::new();
        for _ in 0..count {
            regions.push(self.region(cursor)?);
        }
        if let Some(scope) = outer_scope {
            self.scope = scope;
        }
        Ok(regions)
    }

    fn arguments(&mut self, cursor: &mut Cursor) -> Result<()> {
        let count = cursor.index()?;
        let location_is_optional = self.version >= since::OPTIONAL_LOCATIONS;
        for _ in 0..count {
            let (ty, has_location) = cursor.flagged_if(location_is_optional)?;
            if has_location || !location_is_optional {
                cursor.varint()?;
            }
            self.define(cursor, ty)?;
        }
        if self.version >= since::USE_ORDERS && cursor.byte()? != 0 {
            skip_use_orders(cursor, count)?;
        }
        Ok(())
    }

    /// All of an operation but its regions, and whether it has any.
    fn operation(&mut self, cursor: &mut Cursor) -> Result<(Operation, bool)> {
        let name = cursor.index()?;
        cursor.look_up(&self.module.names, name, "operation name")?;
        let parts = cursor.byte()?;
        let location = cursor.index()?;
        let mut optional = |part| (parts & part != 0).then(|| cursor.index()).transpose();
        let (dictionary, properties) = (optional(has::DICTIONARY)?, optional(has::PROPERTIES)?);
        if let Some(index) = properties {
            cursor.look_up(&self.module.properties, index, "set of properties")?;
        }
        let start = self.module.value_count();
        if parts & has::RESULTS != 0 {
            cursor
                .list::<(), ()>(|cursor| cursor.index().and_then(|ty| self.define(cursor, ty)))?;
        }
        let results = start..self.module.value_count();
        let mut operands = Indices::new();
        if parts & has::OPERANDS != 0 {
            operands = cursor.list(|cursor| self.operand(cursor))?;
        }
        if parts & has::SUCCESSORS != 0 {
            return Err(unsupported!("branches between blocks are not supported"));
        }
        if parts & has::USE_ORDERS != 0 {
            skip_use_orders(cursor, results.len())?;
        }
        let regions = Vec::new();
        let operation =
            Operation { name, location, dictionary, properties, operands, results, regions };
        Ok((operation, parts & has::REGIONS != 0))
    }

    fn define(&mut self, cursor: &Cursor, ty: usize) -> Result<()> {
        cursor.look_up(&self.module.types, ty, "type")?;
        let run = self.scope.last_mut().filter(|run| run.defined.len() < run.numbers.len());
        let run = run.ok_or_else(|| cursor.error("a region has more values than it declares"))?;
        run.defined.push(self.module.value_count());
        self.module.value_types.push(ty);
        Ok(())
    }

    fn operand(&self, cursor: &mut Cursor) -> Result<ValueId> {
        let number = cursor.index()?;
        let run = self.scope.iter().rfind(|run| run.numbers.contains(&number));
        let value = run.and_then(|run| run.defined.get(number - run.numbers.start)).copied();
        value.ok_or_else(|| cursor.error(format!("value {number} is used before it is defined")))
    }
}

/// The order of each value's uses matters only to MLIR itself.
fn skip_use_orders(cursor: &mut Cursor, value_count: usize) -> Result<()> {
    let order_count = if value_count > 1 { cursor.varint()? } else { 1 };
    for _ in 0..order_count {
        if value_count > 1 {
            cursor.varint()?;
        }
        for _ in 0..cursor.flagged()?.0 {
            cursor.varint()?;
        }
    }
    Ok(())
}
