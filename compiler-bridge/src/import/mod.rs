//! Walks a VHLO module, decodes each operation's attributes and hands it to its lowering.
//!
//! To import another operation, add an arm to a table in `operations` or in `custom_call`.
//! The arm reads what it needs from its [`Site`] and
//! calls a function in [`crate::lower`]. The walk checks the results against their declared types,
//! and adds the operation's name, types and source line to any error.

mod custom_call;
mod dimensions;
pub(crate) mod layout;
mod library;
mod meshes;
mod operations;
pub(crate) mod signature;
mod site;
mod spread;

use std::sync::Arc;

use ferrule_graph::{Axes, Builder, Graph, Value, Values};
use ferrule_program::Signature;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::error::{Result, ensure, invalid, unsupported};
use crate::lower::{Closure, check_types};
use crate::mlir::{MAX_NESTING, Module, Operation, Region, ValueId};
use crate::{CompileOptions, Error, Imported};
pub(crate) use meshes::MAX_DEVICES;
use meshes::Meshes;
pub(crate) use operations::elementwise_op;
use site::Site;

/// The most operations that a program may have once its calls are inlined.
pub(crate) const MAX_OPERATIONS: usize = 1 << 22;

pub(crate) fn import_module(module: &Module, options: &CompileOptions) -> Result<Imported> {
    let attributes = module.attributes(&module.root)?;
    let mut importer = Importer::new(module, options.replicas)?;
    let graph = importer.function(b"main")?.graph;
    let (main, meshes) = (importer.definitions[&b"main"[..]], importer.meshes.take());
    drop(importer);
    let name = attributes.find("sym_name").map(|name| name.text()).transpose()?;
    let (mut graph, mut spread) = (Arc::unwrap_or_clone(graph), None);
    let [mut inputs, outputs] = signature::port_attributes(module, main, &graph)?;
    if let Some(mut meshes) = meshes {
        let (local, placed) =
            spread::partition_main(&mut meshes, graph, [&inputs, &outputs], options)?;
        (graph, spread) = (local, Some(placed));
        // For the device's number.
        inputs.push(Default::default());
    }
    let signature = Signature { spread, ..signature::read(&graph, &inputs, &outputs)? };
    Ok(Imported {
        name: name.unwrap_or("main".into()).into_owned(),
        graph: layout::apply(graph, &signature),
        signature,
    })
}

struct Importer<'m> {
    module: &'m Module<'m>,
    definitions: FxHashMap<&'m [u8], &'m Operation>,
    /// `None` while a function is being imported.
    functions: FxHashMap<&'m [u8], Option<Function>>,
    /// What stands for each value in the innermost builder, with tuples flattened.
    bindings: Vec<Option<Values>>,
    /// The open regions and calls.
    depth: usize,
    /// What the current function has come to so far.
    extent: Extent,
    report: Report,
    /// Present if the module spans several devices.
    meshes: Option<Meshes<'m>>,
    /// Those of the open manual computations.
    manual_axes: Axes,
}

#[derive(Clone)]
struct Function {
    closure: Closure,
    extent: Extent,
}

/// How large a function is with its calls inlined.
#[derive(Clone, Copy, Default)]
struct Extent {
    operations: usize,
    depth: usize,
}

/// How much the error on its way out already says.
#[derive(PartialEq)]
enum Report {
    Cause,
    Operation,
    SourceLine,
}

impl<'m> Importer<'m> {
    fn new(module: &'m Module<'m>, replicas: usize) -> Result<Self> {
        let mut definitions = FxHashMap::default();
        for operation in &module.root.regions[0].operations {
            let name = module.name(operation);
            match (name.dialect, name.base) {
                ("vhlo", "func") => {
                    let symbol = module.attributes(operation)?.get("sym_name")?.string()?;
                    definitions.insert(symbol, operation);
                }
                ("func", _) => return Err(unsupported!("the module is not serialised as VHLO")),
                _ => {}
            }
        }
        Ok(Self {
            module,
            definitions,
            functions: FxHashMap::default(),
            bindings: vec![None; module.value_count()],
            depth: 0,
            extent: Extent::default(),
            report: Report::Cause,
            meshes: Meshes::read(module, replicas)?,
            manual_axes: Axes::new(),
        })
    }

    /// Imports a function the first time that it is asked for.
    fn function(&mut self, name: &'m [u8]) -> Result<Closure> {
        let function = match self.functions.get(name) {
            Some(Some(function)) => function.clone(),
            Some(None) => return Err(unsupported!("{} calls itself", name.escape_ascii())),
            None => self.define(name)?,
        };
        self.grow(function.extent)?;
        Ok(function.closure)
    }

    fn define(&mut self, name: &'m [u8]) -> Result<Function> {
        let body = match self.definitions.get(name).map(|function| &function.regions[..]) {
            Some(body @ [region]) if region.captures.is_empty() => body,
            _ => return Err(invalid!("there is no function {}", name.escape_ascii())),
        };
        self.functions.insert(name, None);
        let caller = std::mem::take(&mut self.extent);
        let closure = self.closures(&Graph::default(), body)?.remove(0);
        let mut extent = std::mem::replace(&mut self.extent, caller);
        extent.depth -= self.depth;
        let function = Function { closure, extent };
        self.functions.insert(name, Some(function.clone()));
        Ok(function)
    }

    /// Counts code that is placed at the current depth against the limits.
    fn grow(&mut self, added: Extent) -> Result<()> {
        self.extent.operations += added.operations;
        self.extent.depth = self.extent.depth.max(self.depth + added.depth);
        if self.extent.depth > MAX_NESTING {
            Err(unsupported!("regions and calls nest more than {MAX_NESTING} deep"))
        } else if self.extent.operations > MAX_OPERATIONS {
            Err(unsupported!("the program has more than {MAX_OPERATIONS} operations"))
        } else {
            Ok(())
        }
    }

    fn binding(&self, value: ValueId) -> Result<&Values> {
        self.bindings[value].as_ref().ok_or_else(|| invalid!("an operation uses its own result"))
    }

    fn look_up(&self, values: &[ValueId]) -> Result<Vec<Value>> {
        let mut leaves = Vec::with_capacity(values.len());
        for &value in values {
            leaves.extend_from_slice(self.binding(value)?);
        }
        Ok(leaves)
    }

    /// Deals out flattened values to the module's values, by the sizes of their types.
    fn bind(&mut self, values: std::ops::Range<ValueId>, mut leaves: &[Value]) -> Result<()> {
        for value in values {
            let count = self.module.leaf_count(self.module.type_of(value))?;
            let own = leaves.split_off(..count).ok_or_else(|| invalid!("a value is missing"))?;
            self.bindings[value] = Some(own.into());
        }
        ensure!(leaves.is_empty(), "there are {} values too many", leaves.len());
        Ok(())
    }

    /// Imports regions as graphs of their own, which all capture the same values of `outer`.
    fn closures(&mut self, outer: &Graph, regions: &'m [Region]) -> Result<Vec<Closure>> {
        let (saved, captures) = self.captures(outer, regions)?;
        let mut closures = Vec::new();
        for region in regions {
            let (mut inner, arguments) = self.open(outer, region, &saved, &captures)?;
            let results = self.region(&mut inner, region, &arguments)?;
            closures.push(Closure::new(inner.finish(&results), captures.clone()));
        }
        saved.into_iter().for_each(|(value, leaves)| self.bindings[value] = Some(leaves));
        Ok(closures)
    }

    /// The bindings that some regions use from outside, and those values of `outer`, in ascending
    /// order, that they must take as parameters.
    fn captures(&self, outer: &Graph, regions: &[Region]) -> Result<(Vec<Binding>, Vec<Value>)> {
        let used = regions.iter().flat_map(|region| &region.captures).sorted_unstable().dedup();
        let bindings: Vec<Binding> =
            used.map(|&value| Ok((value, self.binding(value)?.clone()))).collect::<Result<_>>()?;
        let leaves = bindings.iter().flat_map(|(_, leaves)| leaves.iter().copied());
        let captures = leaves.filter(|&leaf| outer.splat_bits(leaf).is_none());
        let captures = captures.sorted_unstable().dedup().collect();
        Ok((bindings, captures))
    }

    /// A builder for a region and its arguments there, with the values from outside bound in it.
    fn open(
        &mut self,
        outer: &Graph,
        region: &Region,
        outside: &[Binding],
        captures: &[Value],
    ) -> Result<(Builder, Vec<Value>)> {
        let module = self.module;
        let types = module.leaves(region.arguments.clone().map(|value| module.type_of(value)))?;
        let count = types.len();
        let mut inner = Builder::new([types, outer.types(captures)].concat());
        for (value, leaves) in outside {
            let inside = leaves.iter().map(|&leaf| match outer.splat_bits(leaf) {
                Some(bits) => inner.splat(outer.ty(leaf).element, bits, outer.shape(leaf)),
                None => Value((count + captures.partition_point(|&other| other < leaf)) as u32),
            });
            self.bindings[*value] = Some(inside.collect());
        }
        let arguments = inner.parameters().take(count).collect();
        Ok((inner, arguments))
    }

    /// Imports a region's operations into `b`, and gives what it returns.
    fn region(
        &mut self,
        b: &mut Builder,
        region: &'m Region,
        arguments: &[Value],
    ) -> Result<Vec<Value>> {
        let (terminator, body) = match region.operations.split_last() {
            Some((last, body)) if self.module.name(last).base == "return" => (last, body),
            _ => return Err(invalid!("a region does not end with a return")),
        };
        self.depth += 1;
        self.grow(Extent { operations: region.operations.len(), depth: 0 })?;
        self.bind(region.arguments.clone(), arguments)?;
        for operation in body {
            if let Err(error) = self.operation(b, operation) {
                return Err(self.locate(error, operation));
            }
        }
        self.depth -= 1;
        self.look_up(&terminator.operands)
    }

    fn operation(&mut self, b: &mut Builder, operation: &'m Operation) -> Result<()> {
        b.set_origin(self.module.origin(operation).unwrap_or_default());
        let mut site = Site::new(self, b, operation)?;
        let results = operations::import(&mut site)?;
        if site.name.dialect == "vhlo" {
            check_types(site.b, &results, &site.result_types, "the results")?;
        }
        self.bind(operation.results.clone(), &results)
    }

    /// Names the innermost operation that failed, and the innermost source line around it.
    fn locate(&mut self, mut error: Error, operation: &Operation) -> Error {
        let module = self.module;
        if self.report == Report::Cause {
            self.report = Report::Operation;
            let name = module.name(operation);
            let operands = operation.operands.iter().map(|&v| module.type_of(v)).format(", ");
            let results = operation.results.clone().map(|v| module.type_of(v)).format(", ");
            let target = site::target(module, operation).map(|name| format!(" {name}"));
            let (dialect, versioned, target) =
                (name.dialect, name.versioned, target.unwrap_or_default());
            error = error.reworded(|cause| {
                format!("{dialect}.{versioned}{target} ({operands}) -> ({results}): {cause}")
            });
        }
        if self.report == Report::Operation
            && let Some(line) = module.source_line(operation)
        {
            self.report = Report::SourceLine;
            error = error.reworded(|message| format!("{message} (at {line})"));
        }
        error
    }
}

type Binding = (ValueId, Values);
