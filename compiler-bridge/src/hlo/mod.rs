//! Reads an `HloModuleProto`, which TensorFlow and PyTorch/XLA send.
//!
//! To import another instruction, add an arm to a table in `operations`, which decodes its fields
//! and calls a function in [`crate::lower`]. Layouts inside a module mean nothing before XLA has
//! assigned them, so only those of literals are read.

mod control;
mod dimensions;
mod dynamic;
mod literal;
mod operations;
pub(crate) mod proto;
mod shape;
mod signature;

use std::rc::Rc;

use ferrule_graph::{Builder, Origin};
use itertools::Itertools;
use prost::Message;
use prost::bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::{Result, ensure, invalid, unsupported};
use crate::import::MAX_OPERATIONS;
use crate::lower::{Closure, check_types};
use crate::mlir::MAX_NESTING;
use crate::{CompileOptions, Error, Imported};
use dynamic::{Array, DynamicAxes};
use proto::{Computation, Instruction, Outline, Shape, decode};

/// A few bytes can name one large tuple many times.
const MAX_TENSORS: usize = 1 << 20;

pub(crate) fn import_module(code: &[u8], options: &CompileOptions) -> Result<Imported> {
    let module: proto::Module = decode(&Bytes::copy_from_slice(code))?;
    let mut importer = Importer { replicas: options.replicas, ..Importer::default() };
    for computation in &module.computations {
        let computation: Computation = decode(computation)?;
        importer.computations.insert(computation.id, Rc::new(computation));
    }
    let main = importer.function(module.entry, &DynamicAxes::default())?;
    drop(importer);
    signature::finish(&module, Rc::unwrap_or_clone(main), options)
}

/// An `HloModuleProtoWithConfig`, which is the only form in which a client takes HLO back.
pub fn hlo_with_config(code: &[u8]) -> Result<Vec<u8>> {
    let module = Bytes::copy_from_slice(code);
    let program_shape = decode::<proto::Module>(&module)?.program_shape;
    let config = proto::Config { program_shape, replicas: 1, partitions: 1 };
    Ok(proto::ModuleWithConfig { module, config }.encode_to_vec())
}

#[derive(Default)]
struct Importer {
    computations: FxHashMap<i64, Rc<Computation>>,
    functions: FxHashMap<(i64, DynamicAxes), Rc<Function>>,
    /// The computations that are being imported, from the entry inwards.
    open: Vec<Extent>,
    replicas: usize,
    /// How many instructions have been imported in all.
    imported: usize,
    /// Whether the error on its way out already names an instruction.
    is_located: bool,
}

/// A computation, for one choice of the axes that are dynamic in its parameters.
#[derive(Clone)]
struct Function {
    /// Takes and gives tensors, and then the sizes of their dynamic axes.
    closure: Closure,
    parameters: Vec<Shape>,
    result: Shape,
    result_axes: DynamicAxes,
    extent: Extent,
}

/// How large a computation is with its calls inlined.
#[derive(Clone, Copy, Default)]
struct Extent {
    operations: usize,
    depth: usize,
}

/// An instruction's declared shape, and the arrays in it.
struct Binding {
    shape: Shape,
    arrays: Vec<Array>,
}

impl Importer {
    /// Imports a computation the first time that it is asked for, and counts it against the limits.
    fn function(&mut self, id: i64, axes: &DynamicAxes) -> Result<Rc<Function>> {
        let too_deep = || unsupported!("computations nest more than {MAX_NESTING} deep");
        let key = (id, axes.clone());
        if !self.functions.contains_key(&key) {
            let computation = self.computations.get(&id).cloned();
            let computation =
                computation.ok_or_else(|| invalid!("there is no computation {id}"))?;
            if self.open.len() == MAX_NESTING {
                return Err(too_deep());
            }
            let function =
                stacker::maybe_grow(1 << 19, 1 << 22, || self.define(&computation, axes))?;
            self.functions.insert(key.clone(), Rc::new(function));
        }
        let function = self.functions[&key].clone();
        if self.open.len() + function.extent.depth > MAX_NESTING {
            return Err(too_deep());
        }
        if let Some(caller) = self.open.last_mut() {
            caller.depth = caller.depth.max(function.extent.depth + 1);
            caller.operations += function.extent.operations;
            if caller.operations.max(self.imported) > MAX_OPERATIONS {
                return Err(unsupported!("the program has more than {MAX_OPERATIONS} operations"));
            }
        }
        Ok(function)
    }

    fn define(&mut self, computation: &Computation, axes: &DynamicAxes) -> Result<Function> {
        let (parameters, body) = outline(computation)?;
        let types = parameters.iter().map(|(_, shape)| shape.tensors()).flatten_ok();
        let mut b = Builder::new(axes.with_sizes(types.try_collect()?)?);
        let mut arrays = axes.unpack(&b.parameters().collect_vec()).into_iter();
        let mut bindings = FxHashMap::default();
        for (id, shape) in &parameters {
            let arrays = arrays.by_ref().take(shape.leaf_count()).collect();
            bindings.insert(*id, Binding { shape: shape.clone(), arrays });
        }

        self.imported += body.len();
        self.open.push(Extent { operations: body.len(), depth: 1 });
        for (outline, bytes) in body {
            let undefined = || invalid!("an instruction is used before it is defined");
            let operands = outline.operands.iter().map(|id| bindings.get(id).ok_or_else(undefined));
            let operands: Vec<_> = operands.try_collect()?;
            let instruction: Box<Instruction> = decode(bytes)?;
            let arrays = match self.instruction(&mut b, &instruction, &operands) {
                Ok(arrays) => arrays,
                Err(error) => return Err(self.locate(error, &instruction, &operands)),
            };
            bindings.insert(outline.id, Binding { shape: instruction.shape, arrays });
        }
        let root = bindings.remove(&computation.root);
        let Binding { shape, arrays } =
            root.ok_or_else(|| invalid!("a computation has no root"))?;
        let result_axes = DynamicAxes::of(&arrays);
        let results = result_axes.pack(&mut b, &arrays)?;
        Ok(Function {
            closure: Closure::new(b.finish(&results), Vec::new()),
            parameters: parameters.into_iter().map(|(_, shape)| shape).collect(),
            result: shape,
            result_axes,
            extent: self.open.pop().expect("it was pushed above"),
        })
    }

    fn instruction(
        &mut self,
        b: &mut Builder,
        instruction: &Instruction,
        operands: &[&Binding],
    ) -> Result<Vec<Array>> {
        b.set_origin(Origin::new(&String::from_utf8_lossy(&instruction.metadata.name)));
        let types = instruction.shape.tensors()?;
        if operands.iter().map(|operand| operand.arrays.len()).sum::<usize>() > MAX_TENSORS {
            return Err(unsupported!("its operands hold more than {MAX_TENSORS} tensors"));
        }
        let results = match &*instruction.opcode {
            "call" | "fusion" => self.call(b, instruction, &flatten(operands))?,
            "while" => self.while_loop(b, instruction, &flatten(operands))?,
            "conditional" => self.conditional(b, instruction, operands)?,
            opcode if self.replicas > 1 && involves_peers(opcode) => {
                return Err(unsupported!("replicas of an HLO program cannot work together"));
            }
            "get-tuple-element" => {
                let [tuple] = operands else {
                    return Err(invalid!("it does not have one operand"));
                };
                tuple.arrays[tuple.shape.member(&[instruction.tuple_index])?].to_vec()
            }
            _ => {
                let callees = instruction.callees.iter().map(|&id| {
                    let function = self.function(id, &DynamicAxes::default())?;
                    Ok(function.closure.clone())
                });
                let callees: Vec<_> = callees.collect::<Result<_>>()?;
                dynamic::import(b, instruction, flatten(operands), &types, callees)?
            }
        };
        let values = results.iter().map(|array| array.data).collect_vec();
        check_types(b, &values, &types, "the results")?;
        Ok(results)
    }

    /// Names the innermost instruction that failed, and where in the client's program it came from.
    fn locate(&mut self, error: Error, instruction: &Instruction, operands: &[&Binding]) -> Error {
        if std::mem::replace(&mut self.is_located, true) {
            return error;
        }
        let Instruction { opcode, target, shape, metadata, .. } = instruction;
        let name = format!("{opcode} {target}");
        let operands = operands.iter().map(|operand| &operand.shape).format(", ");
        let [operation, file] =
            [&metadata.name, &metadata.file].map(|x| String::from_utf8_lossy(x));
        let place = match (&*operation, &*file) {
            ("", "") => String::new(),
            (operation, "") => format!(" (in {operation})"),
            (_, file) => format!(" (at {file}:{})", metadata.line),
        };
        let name = name.trim_end();
        error.reworded(|cause| format!("hlo.{name} ({operands}) -> ({shape}): {cause}{place}"))
    }
}

fn involves_peers(opcode: &str) -> bool {
    ["all-", "collective-", "reduce-scatter", "replica-id"].iter().any(|x| opcode.starts_with(x))
}

fn flatten(operands: &[&Binding]) -> Vec<Array> {
    operands.iter().flat_map(|operand| &operand.arrays).cloned().collect()
}

type Parameters = Vec<(proto::Id, Shape)>;

/// The parameters in order, and the instructions that are needed. Clients leave in all that they
/// built along the way, which may not even be valid.
fn outline(computation: &Computation) -> Result<(Parameters, Vec<(Outline, &Bytes)>)> {
    let (mut parameters, mut body) = (Vec::new(), Vec::new());
    let mut needed = FxHashSet::from_iter([computation.root]);
    for bytes in computation.instructions.iter().rev() {
        let outline: Outline = decode(bytes)?;
        let may_have_effects = match &outline.opcode[..] {
            b"parameter" => {
                let shape = decode::<Instruction>(bytes)?.shape;
                parameters.push((outline.parameter_number, (outline.id, shape)));
                continue;
            }
            b"call" | b"while" | b"conditional" | b"send" | b"recv" | b"infeed" | b"outfeed" => {
                true
            }
            _ => outline.has_side_effect,
        };
        if needed.remove(&outline.id) || may_have_effects {
            needed.extend(&outline.operands);
            body.push((outline, bytes));
        }
    }
    body.reverse();
    parameters.sort_by_key(|&(number, _)| number);
    let numbers = parameters.iter().map(|&(number, _)| number);
    ensure!(numbers.eq(0..parameters.len() as i64), "the parameters are not numbered in a run");
    Ok((parameters.into_iter().map(|(_, parameter)| parameter).collect(), body))
}
