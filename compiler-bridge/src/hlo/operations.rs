//! The table of instructions on tensors of static shapes.

use ferrule_graph::{Builder, ElementType, Elementwise, TensorType, Value};
use ferrule_program::{FftKind, HostCall, MatrixOp, Triangle};

use super::dimensions::{case, size, sizes};
use super::literal;
use super::proto::Instruction;
use crate::error::{Result, ensure, invalid, unsupported};
use crate::lower::batch_norm::BatchNorm;
use crate::lower::derived::{self, Derived};
use crate::lower::named::{self, NamedCall};
use crate::lower::random::Algorithm;
use crate::lower::{
    Closure, bits, contraction, elementwise, host, indexing, linalg, random, reduction, shape,
    sort, window,
};

/// One instruction in the course of being imported.
pub(super) struct Site<'s> {
    pub b: &'s mut Builder,
    pub instruction: &'s Instruction,
    /// With tuples flattened, as are the types.
    pub operands: Vec<Value>,
    pub result_types: Vec<TensorType>,
    pub callees: Vec<Closure>,
}

fn exactly<'a, T, const N: usize>(items: &'a [T], what: &str) -> Result<&'a [T; N]> {
    items.try_into().map_err(|_| invalid!("it has {} {what}, not {N}", items.len()))
}

impl Site<'_> {
    pub fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        exactly(&self.operands, "operands").copied()
    }

    pub fn first_operand(&self) -> Result<Value> {
        self.operands.first().copied().ok_or_else(|| invalid!("it has no operands"))
    }

    pub fn result_type(&self) -> Result<TensorType> {
        exactly(&self.result_types, "results").map(|[ty]| ty.clone())
    }

    pub fn callees<const N: usize>(&self) -> Result<[Closure; N]> {
        exactly(&self.callees, "computations").cloned()
    }

    /// HLO lets floats of several widths meet, and computes in the widest.
    fn widen_floats(&mut self) {
        let elements = self.operands.iter().map(|&x| self.b.element(x));
        if let Some(widest) = elements.filter(|e| e.is_float()).max_by_key(|e| e.bits()) {
            for x in &mut self.operands {
                if self.b.element(*x).is_float() {
                    *x = self.b.convert(*x, widest);
                }
            }
        }
    }

    pub fn import(&mut self) -> Result<Vec<Value>> {
        let instruction = self.instruction;
        let (inputs, rest) = self.operands.split_at(self.operands.len() / 2);
        match &*instruction.opcode {
            "constant" => literal::constants(self.b, &instruction.literal, &instruction.shape),
            "custom-call" => self.custom_call(),
            "map" => self.callees::<1>()?[0].map(self.b, &self.operands),
            "reduce" => {
                let [combiner] = self.callees()?;
                reduction::reduce(self.b, inputs, rest, &instruction.axes()?, &combiner)
            }
            "reduce-window" => {
                let ([combiner], window) = (self.callees()?, instruction.window_axes()?);
                window::reduce_window(self.b, inputs, rest, &window, &combiner)
            }
            "scatter" => {
                let ([combiner], axes) = (self.callees()?, instruction.scatter.dimensions()?);
                let [indices, updates @ ..] = rest else {
                    return Err(invalid!("it has no operands"));
                };
                indexing::scatter(self.b, inputs, *indices, updates, &axes, &combiner)
            }
            "sort" => {
                let ([comparator], axis) = (self.callees()?, instruction.axis()?);
                let length = self.b.shape(self.first_operand()?).get(axis).copied().unwrap_or(0);
                sort::sort(self.b, &self.operands, axis, length, &comparator)
            }
            "topk" => {
                let ([x], k) = (self.operands()?, size(instruction.k)?);
                sort::top_k(self.b, x, k, instruction.largest)
            }
            "batch-norm-training" => {
                let operands = self.operands()?;
                self.batch_norm()?.training(self.b, operands)
            }
            "batch-norm-grad" => {
                let operands = self.operands()?;
                self.batch_norm()?.gradient(self.b, operands)
            }
            "cholesky" => {
                let [x] = self.operands()?;
                linalg::cholesky(self.b, x, instruction.cholesky.lower)
            }
            "triangular-solve" => {
                let options = &instruction.triangular_solve;
                let (left, lower, unit) = (options.left, options.lower, options.unit_diagonal);
                let (transpose, conjugate) = case(options.transpose, &linalg::TRANSPOSITIONS)?;
                let triangle = Triangle { left, lower, unit_diagonal: unit, transpose, conjugate };
                linalg::matrix(self.b, MatrixOp::TriangularSolve(triangle), &self.operands)
            }
            "fft" => {
                use FftKind::*;
                let kind = case(instruction.fft_type, &[Fft, Ifft, Rfft, Irfft].map(Some))?;
                let [x] = self.operands()?;
                linalg::fft(self.b, x, kind, sizes(&instruction.fft_length)?)
            }
            "rng-bit-generator" => {
                use Algorithm::*;
                let algorithm =
                    case(instruction.rng_algorithm, &[Philox, Threefry, Philox].map(Some))?;
                let ([state], [_, ty]) =
                    (self.operands()?, exactly(&self.result_types, "results")?);
                random::generate_bits(self.b, algorithm, state, ty)
            }
            "send" | "recv" => self.transfer(),
            "send-done" => Ok(self.operands::<3>()?[2..].to_vec()),
            "recv-done" => self.operands().map(|[data, _, token]| vec![data, token]),
            // With one participant.
            "all-gather"
            | "all-reduce"
            | "all-to-all"
            | "reduce-scatter"
            | "collective-broadcast" => {
                let elements: Vec<_> = self.result_types.iter().map(|ty| ty.element).collect();
                elementwise::convert_each(self.b, &self.operands, &elements)
            }
            _ => Ok(vec![self.with_one_result()?]),
        }
    }

    fn with_one_result(&mut self) -> Result<Value> {
        let (instruction, ty) = (self.instruction, self.result_type());
        if let Some(op) = elementwise_op(&instruction.opcode) {
            self.widen_floats();
            return elementwise::apply(self.b, op, &self.operands);
        }
        let x = self.first_operand();
        if let Some(function) = Derived::named(&instruction.opcode) {
            return derived::apply(self.b, function, x?);
        }
        if matches!(&*instruction.opcode, "select" | "clamp" | "compare" | "concatenate" | "pad") {
            self.widen_floats();
        }
        match &*instruction.opcode {
            "iota" => shape::iota(self.b, &ty?, instruction.axis()?),
            "after-all" => Ok(shape::token(self.b)),
            "partition-id" | "replica-id" => Ok(self.b.splat(ElementType::U32, 0, &[])),
            "collective-permute" if instruction.source_target_pairs.is_empty() => {
                Ok(shape::zeros(self.b, &ty?))
            }
            "collective-permute" => x,
            "rng" => {
                let is_normal = case(instruction.distribution, &[None, Some(false), Some(true)])?;
                let draw = if is_normal { random::normal } else { random::uniform };
                self.with_operands(|b, parameters| draw(b, parameters, &ty?))
            }

            "convert" => elementwise::convert(self.b, x?, ty?.element),
            "select" => self.with_operands(elementwise::select),
            "clamp" => self.with_operands(elementwise::clamp),
            "mulhi" => self.with_operands(derived::multiply_high),
            "is-finite" => elementwise::is_finite(self.b, x?),
            "compare" => self.compare(),
            "bitcast-convert" => bits::bitcast(self.b, x?, &ty?),
            "reduce-precision" => {
                let (exponent, mantissa) = (instruction.exponent_bits, instruction.mantissa_bits);
                bits::reduce_precision(self.b, x?, size(exponent)?, size(mantissa)?)
            }
            "batch-norm-inference" => {
                let norm = self.batch_norm()?;
                self.with_operands(|b, operands| norm.inference(b, operands))
            }

            "broadcast" => shape::broadcast(self.b, x?, &instruction.axes()?, &ty?.shape),
            "reshape" => shape::reshape(self.b, x?, &ty?.shape),
            "transpose" => shape::transpose(self.b, x?, &instruction.axes()?),
            "reverse" => shape::reverse(self.b, x?, &instruction.axes()?),
            "concatenate" => shape::concatenate(self.b, &self.operands, instruction.axis()?),
            "slice" => {
                let [starts, limits, strides] = instruction.slice()?;
                shape::slice(self.b, x?, &starts, &limits, &strides)
            }
            "pad" => self.with_operands(|b, [x, fill]| shape::pad(b, x, fill, &instruction.pad()?)),

            "dynamic-slice" => {
                let extents = sizes(&instruction.slice_sizes)?;
                indexing::dynamic_slice(self.b, x?, &self.operands[1..], &extents)
            }
            "dynamic-update-slice" => match &self.operands[..] {
                [x, update, starts @ ..] => {
                    indexing::dynamic_update_slice(self.b, *x, *update, starts)
                }
                _ => Err(invalid!("it has fewer than 2 operands")),
            },
            "gather" => self.with_operands(|b, operands| {
                indexing::gather(b, operands, &instruction.gather.dimensions()?, &ty?.shape)
            }),
            "select-and-scatter" => {
                let ([select, scatter], window) = (self.callees()?, instruction.window_axes()?);
                self.with_operands(|b, xs| {
                    window::select_and_scatter(b, xs, &window, &select, &scatter)
                })
            }
            "dot" => self.with_operands(|b, operands| {
                contraction::dot_general(b, operands, &instruction.dot_dimensions()?, ty?.element)
            }),
            "convolution" => self.with_operands(|b, operands: [Value; 2]| {
                let convolution = instruction.convolution_dimensions(b.shape(operands[1]))?;
                contraction::convolution(b, operands, &convolution, ty?.element)
            }),
            _ => Err(unsupported!("the operation is not supported")),
        }
    }

    fn with_operands<const N: usize>(
        &mut self,
        lower: impl FnOnce(&mut Builder, [Value; N]) -> Result<Value>,
    ) -> Result<Value> {
        let operands = self.operands()?;
        lower(self.b, operands)
    }

    fn compare(&mut self) -> Result<Value> {
        let Instruction { comparison_direction, comparison_type, comparison_order, .. } =
            self.instruction;
        let comparison = comparison_direction.to_lowercase().parse();
        let comparison =
            comparison.map_err(|_| invalid!("{comparison_direction:?} is no comparison"))?;
        if comparison_type == "TOTALORDER" || comparison_order.starts_with("TOTAL") {
            self.with_operands(|b, operands| bits::compare_totally(b, comparison, operands))
        } else {
            elementwise::apply(self.b, Elementwise::Compare(comparison), &self.operands)
        }
    }

    fn batch_norm(&self) -> Result<BatchNorm> {
        let epsilon = f32::from_bits(self.instruction.epsilon_bits).into();
        BatchNorm::new(
            self.b,
            self.first_operand()?,
            size(self.instruction.feature_index)?,
            epsilon,
        )
    }

    /// Gives the data, a context and a token, from which the `-done` instruction picks.
    fn transfer(&mut self) -> Result<Vec<Value>> {
        let Instruction { channel, is_host_transfer, .. } = *self.instruction;
        ensure!(is_host_transfer, "the program has no other device to transfer with");
        let [data, _, token] = exactly(&self.result_types, "results")?.clone();
        let (call, types) = match &*self.instruction.opcode {
            "send" => (HostCall::Send { channel }, vec![token]),
            _ => (HostCall::Receive { channel }, vec![data, token]),
        };
        let results = host::transfer(self.b, call, &self.operands, &types)?;
        let data = if let [data, _] = results[..] { data } else { self.operands[0] };
        Ok(vec![data, self.b.splat(ElementType::U32, 0, &[]), results[results.len() - 1]])
    }

    fn custom_call(&mut self) -> Result<Vec<Value>> {
        let configuration = String::from_utf8_lossy(&self.instruction.backend_config);
        let flag = |name: &str| match name {
            // XLA's own `Eigh` lists its settings by position, and this one first.
            "lower" if self.instruction.target == "Eigh" => Ok(configuration.starts_with('1')),
            _ => flag_in_dictionary(&configuration, name),
        };
        let (operands, result_types) = (&self.operands[..], &self.result_types[..]);
        let call = NamedCall { b: self.b, operands, result_types, flag: &flag };
        let lower = named::lowering(&self.instruction.target);
        lower.ok_or_else(|| unsupported!("the custom call is not supported"))?(call)
    }
}

/// Reads a boolean from the text of an MLIR dictionary, such as `{left = true, lower = false}`.
fn flag_in_dictionary(text: &str, name: &str) -> Result<bool> {
    let mut entries = text.split(['{', ',', '}']).filter_map(|entry| entry.split_once('='));
    let value = entries.find(|(key, _)| key.trim() == name);
    let flag = value.and_then(|(_, value)| value.trim().parse().ok());
    flag.ok_or_else(|| invalid!("the flag {name} is missing"))
}

pub(super) fn elementwise_op(opcode: &str) -> Option<Elementwise> {
    match opcode {
        "erf" => Some(Elementwise::Erf),
        _ => crate::import::elementwise_op(&opcode.replace('-', "_")),
    }
}
