//! The table of operations.

use ferrule_graph::{Comparison, ElementType, Elementwise, Value};
use ferrule_program::HostCall;

use super::{Site, custom_call, dimensions, library};
use crate::error::{Result, ensure, invalid, unsupported};
use crate::lower::batch_norm::BatchNorm;
use crate::lower::{
    bits, constant_integers, contraction, control, elementwise, host, indexing, reduction, shape,
    window,
};

/// Whatever leads to another region is in a function of its own, so that nesting costs little stack.
pub(super) fn import(site: &mut Site) -> Result<Vec<Value>> {
    if let Some(import) = super::spread::operation(site) {
        return import(site);
    }
    let import: fn(&mut Site) -> Result<Vec<Value>> = match (site.name.dialect, site.name.base) {
        ("vhlo", "call") => |site| site.call("callee"),
        ("vhlo", "composite") => composite,
        ("vhlo", "custom_call") => custom_call::import,
        ("vhlo", "while") => while_loop,
        ("vhlo", "if" | "case") => case,
        ("vhlo", "map") => map,
        ("vhlo", "reduce") => reduce,
        ("vhlo", "reduce_window") => reduce_window,
        ("vhlo", "select_and_scatter") => select_and_scatter,
        ("vhlo", "scatter") => scatter,
        ("vhlo", "async_start") | ("sdy", "manual_computation" | "named_computation") => {
            |site| site.inline_region()
        }
        ("vhlo", name) => library::operation(name).unwrap_or(without_regions),
        ("sdy", "constant") => |site| Ok(vec![constant(site)?]),
        ("sdy", "sharding_group") => |_| Ok(Vec::new()),
        // On one device, Shardy's other operations change nothing.
        ("sdy", _) | ("builtin", "unrealized_conversion_cast") => |site| Ok(site.operands.clone()),
        _ => |_| Err(unsupported!("the dialect is not supported")),
    };
    import(site)
}

fn composite(site: &mut Site) -> Result<Vec<Value>> {
    match &*site.attribute("name")?.text()? {
        "chlo.erf" => Ok(vec![elementwise::apply(site.b, Elementwise::Erf, &site.operands)?]),
        name @ "chlo.top_k" => library::named_call(site, name).expect("it is in the table"),
        _ => site.call("decomposition"),
    }
}

fn while_loop(site: &mut Site) -> Result<Vec<Value>> {
    let [condition, body] = &site.regions()?[..] else {
        return Err(invalid!("it does not have two regions"));
    };
    control::while_loop(site.b, &site.operands, condition, body)
}

fn case(site: &mut Site) -> Result<Vec<Value>> {
    let ([selector], branches) = (site.operands()?, site.regions()?);
    control::case(site.b, selector, &branches)
}

fn map(site: &mut Site) -> Result<Vec<Value>> {
    site.region(0)?.map(site.b, &site.operands)
}

fn reduce(site: &mut Site) -> Result<Vec<Value>> {
    let (combiner, axes) = (site.region(0)?, site.dims("dimensions")?);
    let (inputs, initial) = site.operands.split_at(site.operands.len() / 2);
    reduction::reduce(site.b, inputs, initial, &axes, &combiner)
}

fn reduce_window(site: &mut Site) -> Result<Vec<Value>> {
    let (combiner, window) = (site.region(0)?, dimensions::window(site)?);
    let (inputs, initial) = site.operands.split_at(site.operands.len() / 2);
    window::reduce_window(site.b, inputs, initial, &window, &combiner)
}

fn select_and_scatter(site: &mut Site) -> Result<Vec<Value>> {
    let (select, scatter) = (site.region(0)?, site.region(1)?);
    let (operands, window) = (site.operands()?, dimensions::window(site)?);
    Ok(vec![window::select_and_scatter(site.b, operands, &window, &select, &scatter)?])
}

fn scatter(site: &mut Site) -> Result<Vec<Value>> {
    let (combiner, dimensions) = (site.region(0)?, dimensions::scatter(site)?);
    let (targets, [indices, updates @ ..]) = site.operands.split_at(site.operands.len() / 2) else {
        return Err(invalid!("it has no operands"));
    };
    indexing::scatter(site.b, targets, *indices, updates, &dimensions, &combiner)
}

fn without_regions(site: &mut Site) -> Result<Vec<Value>> {
    if let Some(op) = elementwise_op(site.name.base) {
        return Ok(vec![elementwise::apply(site.b, op, &site.operands)?]);
    }
    match site.name.base {
        "tuple" | "optimization_barrier" | "async_done" => Ok(site.operands.clone()),
        "get_tuple_element" => {
            let member = site.member_of_operand(0, &[site.size("index")?])?;
            Ok(site.operands[member].to_vec())
        }
        "batch_norm_training" => {
            let operands = site.operands()?;
            batch_norm(site, operands[0])?.training(site.b, operands)
        }
        "batch_norm_grad" => {
            let operands = site.operands()?;
            batch_norm(site, operands[0])?.gradient(site.b, operands)
        }
        "send" | "recv" => transfer(site),
        // With one participant. A reduction's type may be wider than its operand's.
        "all_gather"
        | "all_reduce"
        | "all_to_all"
        | "reduce_scatter"
        | "cross-replica-sum"
        | "collective_broadcast"
        | "collective_reduce" => {
            let elements: Vec<_> = site.result_types.iter().map(|ty| ty.element).collect();
            let data = site.operands.get(..elements.len()).unwrap_or_default();
            elementwise::convert_each(site.b, data, &elements)
        }
        _ => Ok(vec![with_one_result(site)?]),
    }
}

fn with_one_result(site: &mut Site) -> Result<Value> {
    let ty = site.result_type();
    match site.name.base {
        "constant" => constant(site),
        "iota" | "dynamic_iota" => shape::iota(site.b, &ty?, site.size("iota_dimension")?),
        "create_token" | "after_all" => Ok(shape::token(site.b)),
        "partition_id" | "replica_id" => Ok(site.b.splat(ElementType::U32, 0, &[])),
        "collective_permute" => match site.attribute("source_target_pairs")?.integers()?[..] {
            [] => Ok(shape::zeros(site.b, &ty?)),
            [0, 0] => site.first_operand(),
            _ => Err(invalid!("it names devices that the program does not have")),
        },

        "convert" => elementwise::apply(site.b, Elementwise::Convert(ty?.element), &site.operands),
        "select" => elementwise::select(site.b, site.operands()?),
        "clamp" => elementwise::clamp(site.b, site.operands()?),
        "is_finite" => elementwise::is_finite(site.b, site.first_operand()?),
        "compare" => compare(site),
        "bitcast_convert" => bits::bitcast(site.b, site.first_operand()?, &ty?),
        "reduce_precision" => {
            let (exponent, mantissa) = (site.size("exponent_bits")?, site.size("mantissa_bits")?);
            bits::reduce_precision(site.b, site.first_operand()?, exponent, mantissa)
        }
        "batch_norm_inference" => {
            let operands = site.operands()?;
            batch_norm(site, operands[0])?.inference(site.b, operands)
        }

        "broadcast_in_dim" | "dynamic_broadcast_in_dim" => {
            let axes = site.dims("broadcast_dimensions")?;
            shape::broadcast(site.b, site.first_operand()?, &axes, &ty?.shape)
        }
        "broadcast" => {
            let (added, ty) = (site.dims("broadcast_sizes")?.len(), ty?);
            let axes: Vec<_> = (added..ty.rank()).collect();
            shape::broadcast(site.b, site.first_operand()?, &axes, &ty.shape)
        }
        "reshape" | "dynamic_reshape" => shape::reshape(site.b, site.first_operand()?, &ty?.shape),
        "transpose" => shape::transpose(site.b, site.first_operand()?, &site.dims("permutation")?),
        "reverse" => shape::reverse(site.b, site.first_operand()?, &site.dims("dimensions")?),
        "concatenate" => shape::concatenate(site.b, &site.operands, site.size("dimension")?),
        "slice" | "real_dynamic_slice" => {
            let names = ["start_indices", "limit_indices", "strides"];
            let [starts, limits, strides] =
                dimensions::lists(site, names, 1)?.map(dimensions::sizes);
            shape::slice(site.b, site.first_operand()?, &starts?, &limits?, &strides?)
        }
        "pad" | "dynamic_pad" => {
            let ([x, fill], _) = site.leading_operands()?;
            shape::pad(site.b, x, fill, &dimensions::padding(site)?)
        }
        "get_dimension_size" => {
            shape::extent(site.b, site.first_operand()?, site.size("dimension")?)
        }
        "set_dimension_size" => {
            let ([x, size], axis) = (site.operands()?, site.size("dimension")?);
            let extent = site.b.shape(x).get(axis).map(|&extent| extent as i64);
            let is_whole = constant_integers(site.b, size)? == extent.as_slice();
            is_whole.then_some(x).ok_or_else(|| unsupported!("dynamic shapes are not supported"))
        }

        "dynamic_slice" => {
            let (([x], indices), sizes) = (site.leading_operands()?, site.dims("slice_sizes")?);
            indexing::dynamic_slice(site.b, x, &indices, &sizes)
        }
        "dynamic_update_slice" => {
            let ([x, update], indices) = site.leading_operands()?;
            indexing::dynamic_update_slice(site.b, x, update, &indices)
        }
        "gather" | "dynamic_gather" => {
            let (operands, _) = site.leading_operands()?;
            indexing::gather(site.b, operands, &dimensions::gather(site)?, &ty?.shape)
        }
        "torch_index_select" => {
            let (axis, batch) = (site.size("dim")?, site.size("batch_dims")?);
            indexing::index_select(site.b, site.operands()?, axis, batch)
        }

        "dot" | "dot_general" => {
            contraction::dot_general(site.b, site.operands()?, &dimensions::dot(site)?, ty?.element)
        }
        "einsum" | "unary_einsum" => {
            let specification = site.attribute("einsum_config")?.text()?;
            contraction::einsum(site.b, &site.operands, &specification, ty?.element)
        }
        "convolution" | "dynamic_conv" => {
            let (operands, _) = site.leading_operands()?;
            let convolution = dimensions::convolution(site, operands[1])?;
            contraction::convolution(site.b, operands, &convolution, ty?.element)
        }
        _ => Err(unsupported!("the operation is not supported")),
    }
}

/// Every function is computed as accurately as it can be, so `result_accuracy` changes nothing.
pub(crate) fn elementwise_op(name: &str) -> Option<Elementwise> {
    use Elementwise::*;
    Some(match name {
        "abs" => Abs,
        "add" => Add,
        "and" => And,
        "atan2" => Atan2,
        "cbrt" => Cbrt,
        "ceil" => Ceil,
        "complex" => Complex,
        "cosine" => Cos,
        "count_leading_zeros" => LeadingZeros,
        "divide" => Div,
        "exp2" => Exp2,
        "exponential" => Exp,
        "exponential_minus_one" => Expm1,
        "floor" => Floor,
        "fma" => Fma,
        "imag" => Imag,
        "log" => Log,
        "log2" => Log2,
        "log_plus_one" => Log1p,
        "logistic" => Logistic,
        "maximum" => Max,
        "minimum" => Min,
        "multiply" => Mul,
        "negate" => Neg,
        "not" => Not,
        "or" => Or,
        "popcnt" => PopCount,
        "power" => Pow,
        "real" => Real,
        "remainder" => Rem,
        "round_nearest_afz" => RoundAway,
        "round_nearest_even" => RoundEven,
        "rsqrt" => Rsqrt,
        "shift_left" => ShiftLeft,
        "shift_right_arithmetic" => ShiftRightArithmetic,
        "shift_right_logical" => ShiftRightLogical,
        "sign" => Sign,
        "sine" => Sin,
        "sqrt" => Sqrt,
        "subtract" => Sub,
        "tan" => Tan,
        "tanh" => Tanh,
        "xor" => Xor,
        _ => return None,
    })
}

fn constant(site: &mut Site) -> Result<Value> {
    let (ty, literal) = site.attribute("value")?.tensor()?;
    Ok(shape::constant(site.b, ty, literal))
}

fn compare(site: &mut Site) -> Result<Value> {
    use Comparison::*;
    let comparison = site.attribute("comparison_direction")?.case(&[Eq, Ne, Ge, Gt, Le, Lt])?;
    // Unspecified, float, total order, signed, unsigned.
    if site.attribute("compare_type")?.case(&[false, false, true, false, false])? {
        bits::compare_totally(site.b, comparison, site.operands()?)
    } else {
        elementwise::apply(site.b, Elementwise::Compare(comparison), &site.operands)
    }
}

fn batch_norm(site: &Site, x: Value) -> Result<BatchNorm> {
    BatchNorm::new(site.b, x, site.size("feature_index")?, site.attribute("epsilon")?.float()?)
}

fn transfer(site: &mut Site) -> Result<Vec<Value>> {
    let is_with_host = site.attribute("is_host_transfer")?.boolean()?;
    ensure!(is_with_host, "the program has no other device to transfer with");
    let channel = site.attribute("channel_id")?.integer()?;
    let is_send = site.name.base == "send";
    let call = if is_send { HostCall::Send { channel } } else { HostCall::Receive { channel } };
    host::transfer(site.b, call, &site.operands, &site.result_types)
}
