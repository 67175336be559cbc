//! Checks that a graph is as [`Op`] describes it.
//!
//! - Every operand is defined before its use, and every result of the graph exists.
//! - Each node's operands, attributes and result types fit its operation.
//! - A view stays in bounds. So do gather and scatter along the axes that have no start.
//! - Each region takes and gives the types that its node needs, and is itself valid.
//! - A combiner holds only elementwise operations and constants, on scalars.

use itertools::Itertools;

use crate::{
    Addressing, AffineMap, Contraction, ElementKind, ElementType, Elementwise, Graph, Node, Op,
    Padding, TensorType, Value,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {fault}")]
pub struct VerifyError {
    /// The node at fault as the text form numbers it, after the nodes and regions around it.
    pub place: String,
    pub fault: String,
}

type Check = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($fault:tt)*) => {
        if !$condition {
            return Err(format!($($fault)*));
        }
    };
}

pub fn verify(graph: &Graph) -> Result<(), VerifyError> {
    let mut defined = graph.parameter_types().len();
    for node in graph.nodes() {
        let place = || match node.results.first() {
            Some(result) => format!("{result} = {}", node.op.name()),
            None => node.op.name().into(),
        };
        let checked = check_defined(&node.operands, defined).and_then(|()| check_node(graph, node));
        checked.map_err(|fault| VerifyError { place: place(), fault })?;
        for (index, region) in node.op.regions().into_iter().enumerate() {
            verify(region).map_err(|inner| VerifyError {
                place: format!("{}, region {index}, {}", place(), inner.place),
                fault: inner.fault,
            })?;
        }
        defined += node.results.len();
    }
    check_defined(&graph.results, defined)
        .map_err(|fault| VerifyError { place: "return".into(), fault })
}

fn check_defined(values: &[Value], defined: usize) -> Check {
    values
        .iter()
        .find(|value| value.index() >= defined)
        .map_or(Ok(()), |value| Err(format!("{value} is not defined yet")))
}

fn check_node(graph: &Graph, node: &Node) -> Check {
    let (operands, results) = (graph.types(&node.operands), graph.types(&node.results));
    match (&node.op, &operands[..], &results[..]) {
        (Op::Constant(literal), [], [ty]) => {
            require!(literal.0.len() == ty.bytes(), "{} bytes are not a {ty}", literal.0.len());
        }
        (Op::Undefined, [], [_]) => {}
        (Op::Iota(axis), [], [ty]) => {
            require!(is_index(ty) && *axis < ty.rank(), "{ty} cannot count along axis {axis}");
        }
        (Op::Elementwise(op), [.., last], [_]) => {
            op.check_operands(graph, &node.operands)?;
            same(
                "results",
                &results,
                &[TensorType::new(op.result_element(last.element), &last.shape)],
            )?;
        }
        (Op::View(map), [x], [ty]) => {
            same_element(x, ty)?;
            check_map(map, &ty.shape, &x.shape, &[])?;
        }
        (Op::Reshape, [x], [ty]) => {
            same_element(x, ty)?;
            require!(x.element_count() == ty.element_count(), "{x} and {ty} differ in size");
        }
        (Op::Pad(padding), [x, fill], [ty]) => check_pad(padding, x, fill, ty)?,
        (Op::Concatenate(axis), [_, ..], [ty]) => check_concatenate(*axis, &operands, ty)?,
        (Op::Gather(addressing), [x, starts @ ..], [ty]) => {
            same_element(x, ty)?;
            check_addressing(addressing, starts, &ty.shape, &x.shape)?;
        }
        (Op::Scatter { addressing, combiner }, _, [target, ..])
            if operands.len() >= 2 * results.len() =>
        {
            let (targets, rest) = operands.split_at(results.len());
            let (updates, starts) = rest.split_at(results.len());
            same("targets", targets, &results)?;
            same("results", &results, &reshaped(&results, &target.shape))?;
            same("updates", updates, &reshaped(&results, &updates[0].shape))?;
            check_addressing(addressing, starts, &updates[0].shape, &target.shape)?;
            combiner.iter().try_for_each(|combiner| check_combiner(combiner, &results))?;
        }
        (Op::Reduce { axes, combiner }, [x, ..], _) if operands.len() == 2 * results.len() => {
            let are_axes = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&a| a < x.rank());
            require!(are_axes, "{axes:?} are not ascending axes of {x}");
            let kept = (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| x.shape[axis]);
            same("results", &results, &reshaped(&results, &kept.collect_vec()))?;
            same(
                "operands",
                &operands,
                &[reshaped(&results, &x.shape), reshaped(&results, &[])].concat(),
            )?;
            check_combiner(combiner, &results)?;
        }
        (Op::Scan { axis, combine, .. }, [x], [_]) => {
            use Elementwise::{Add, And, Max, Min, Mul, Or, Xor};
            let is_monoid = matches!(combine, Add | Mul | Max | Min | And | Or | Xor);
            require!(is_monoid && combine.accepts(x.element), "{combine:?} cannot scan {x}");
            require!(*axis < x.rank(), "{x} has no axis {axis}");
            same("results", &results, &operands)?;
        }
        (Op::Dot(contraction), [lhs, rhs], [ty]) => check_dot(contraction, [lhs, rhs], ty)?,
        (Op::While { condition, body }, ..) => {
            check_region(condition, &operands, &[TensorType::scalar(ElementType::Bool)])?;
            check_loop(body, &operands, &results)?;
        }
        (Op::Repeat { body, .. }, ..) => check_loop(body, &operands, &results)?,
        (Op::Case(branches), [_, shared @ ..], _) => {
            same("selectors", &operands[..1], &[TensorType::scalar(ElementType::I32)])?;
            require!(!branches.is_empty(), "there are no branches");
            branches.iter().try_for_each(|branch| check_region(branch, shared, &results))?;
        }
        (Op::Routine(routine), ..) => {
            same_bytes("operands", &operands, &routine.operand_types())?;
            same_bytes("results", &results, &routine.result_types())?;
        }
        (Op::Spmd { directive, region }, ..) => {
            let fits = directive.fits(region.as_deref(), &operands, &results);
            require!(fits, "its types do not fit {directive:?}");
        }
        (Op::Host { operand_types, result_types, .. }, ..) => {
            same_bytes("operands", &operands, operand_types)?;
            same_bytes("results", &results, result_types)?;
        }
        _ => {
            return Err(format!(
                "it cannot have {} operands and {} results",
                operands.len(),
                results.len()
            ));
        }
    }
    Ok(())
}

impl Elementwise {
    /// Says what is wrong with these operands, if anything is.
    pub fn check_operands(self, graph: &Graph, operands: &[Value]) -> Result<(), String> {
        require!(operands.len() == self.arity(), "it takes {} operands", self.arity());
        let last = graph.ty(operands[operands.len() - 1]);
        for (position, &operand) in operands.iter().enumerate() {
            let is_condition = (self, position) == (Self::Select, 0);
            let element = if is_condition { ElementType::Bool } else { last.element };
            let ty = graph.ty(operand);
            require!(
                ty.element == element && ty.shape == last.shape,
                "{ty} does not go with {last}"
            );
        }
        require!(self.accepts(last.element), "{self:?} is not defined on {}", last.element);
        Ok(())
    }

    fn accepts(self, element: ElementType) -> bool {
        use Elementwise::*;
        let (integer, float, complex) =
            (element.is_integer(), element.is_float(), element.is_complex());
        match self {
            Select => true,
            _ if element == ElementType::Token => false,
            Convert(to) => to != ElementType::Token,
            Bitcast(to) => to.bits() == element.bits() && !complex && !to.is_complex(),
            Compare(_) => true,
            Neg | Abs | Sign | Add | Sub | Mul | Div | Pow | Max | Min => {
                integer || float || complex
            }
            Rem => integer || float,
            Not | And | Or | Xor => integer || element.kind() == ElementKind::Bool,
            PopCount | LeadingZeros | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic => {
                integer
            }
            Floor | Ceil | RoundEven | RoundAway | Erf | Fma => float,
            Sqrt | Rsqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Logistic | Sin
            | Cos | Tan | Tanh | Atan2 => float || complex,
            Real | Imag => complex,
            PackedProducts(_) => false,
            Complex => matches!(element, ElementType::F32 | ElementType::F64),
            Threefry(word) => word < 2 && element == ElementType::U32,
        }
    }
}

fn is_index(ty: &TensorType) -> bool {
    matches!(ty.element, ElementType::I32 | ElementType::I64)
}

fn reshaped(types: &[TensorType], shape: &[usize]) -> Vec<TensorType> {
    types.iter().map(|ty| TensorType::new(ty.element, shape)).collect()
}

fn same(what: &str, actual: &[TensorType], expected: &[TensorType]) -> Check {
    let list = |types: &[TensorType]| types.iter().join(", ");
    require!(actual == expected, "the {what} are ({}), not ({})", list(actual), list(expected));
    Ok(())
}

fn same_bytes(what: &str, actual: &[TensorType], expected: &[TensorType]) -> Check {
    let fits = actual.iter().map(TensorType::bytes).eq(expected.iter().map(TensorType::bytes));
    if fits { Ok(()) } else { same(what, actual, expected) }
}

fn same_element(x: &TensorType, y: &TensorType) -> Check {
    require!(x.element == y.element, "{x} and {y} differ in element type");
    Ok(())
}

/// Along the axes that have starts, a window need only fit somewhere.
fn check_map(map: &AffineMap, from: &[usize], to: &[usize], started: &[usize]) -> Check {
    require!(map.0.len() == to.len(), "[{map}] does not address {} axes", to.len());
    for (axis, (index, &extent)) in map.0.iter().zip(to).enumerate() {
        require!(index.terms.iter().all(|term| term.0 < from.len()), "{index} has an unknown axis");
        let (mut low, mut high) = (i128::from(index.offset), i128::from(index.offset));
        for &(along, coefficient) in &index.terms {
            let reach = i128::from(coefficient) * (from[along] as i128 - 1);
            (low, high) = (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)));
        }
        let shift = if started.contains(&axis) { low } else { 0 };
        let fits = low >= shift && high.saturating_sub(shift) < extent as i128;
        require!(
            fits || from.contains(&0),
            "{index} runs from {low} to {high} in an axis of {extent}"
        );
    }
    Ok(())
}

fn check_addressing(
    Addressing { map, axes }: &Addressing,
    starts: &[TensorType],
    from: &[usize],
    to: &[usize],
) -> Check {
    require!(
        axes.iter().all_unique() && axes.iter().all(|&a| a < to.len()),
        "{axes:?} are not distinct axes"
    );
    require!(starts.len() == axes.len(), "there are {} starts for the axes {axes:?}", starts.len());
    for start in starts {
        require!(
            is_index(start) && start.shape[..] == *from,
            "{start} is not a start for {from:?}"
        );
    }
    check_map(map, from, to, axes)
}

fn check_pad(padding: &[Padding], x: &TensorType, fill: &TensorType, ty: &TensorType) -> Check {
    same_element(x, ty)?;
    require!(*fill == TensorType::scalar(x.element), "{fill} cannot fill {x}");
    require!(padding.len() == x.rank(), "{x} is padded along {} axes", padding.len());
    let padded = padding.iter().zip(&x.shape).map(|(p, &n)| p.padded_extent(n)).collect_vec();
    require!(
        ty.shape.iter().map(|&n| n as i64).eq(padded.iter().copied()),
        "the padded shape is {padded:?}"
    );
    Ok(())
}

fn check_concatenate(axis: usize, parts: &[TensorType], ty: &TensorType) -> Check {
    for part in parts {
        let lines_up = part.rank() == ty.rank()
            && axis < ty.rank()
            && (0..ty.rank()).all(|i| i == axis || part.shape[i] == ty.shape[i]);
        require!(lines_up, "{part} is no part of {ty} along axis {axis}");
        same_element(part, ty)?;
    }
    let total: usize = parts.iter().map(|part| part.shape[axis]).sum();
    require!(total == ty.shape[axis], "the parts add up to {total}");
    Ok(())
}

fn check_dot(contraction: &Contraction, operands: [&TensorType; 2], ty: &TensorType) -> Check {
    require!(Elementwise::Mul.accepts(ty.element), "{} cannot be multiplied", ty.element);
    let sides = [(&contraction.lhs, operands[0]), (&contraction.rhs, operands[1])];
    for (loops, operand) in sides {
        same_element(operand, ty)?;
        require!(
            loops.len() == operand.rank() && loops.iter().all_unique(),
            "{loops:?} are not the loops of {operand}"
        );
    }
    let summed = contraction.lhs.iter().chain(&contraction.rhs).filter(|&&name| name >= ty.rank());
    for name in (0..ty.rank()).chain(summed.copied()) {
        let extents =
            sides.map(|(loops, x)| loops.iter().position(|&l| l == name).map(|i| x.shape[i]));
        let fits = match (ty.shape.get(name), extents) {
            (_, [None, None]) => false,
            (Some(extent), _) => extents.iter().flatten().all(|n| n == extent),
            (None, [lhs, rhs]) => lhs == rhs,
        };
        require!(fits, "the tensors disagree about loop {name}");
    }
    Ok(())
}

fn check_region(region: &Graph, parameters: &[TensorType], results: &[TensorType]) -> Check {
    same("region's parameters", region.parameter_types(), parameters)?;
    check_defined(&region.results, region.value_count())?;
    same("region's results", &region.types(&region.results), results)
}

fn check_loop(body: &Graph, operands: &[TensorType], results: &[TensorType]) -> Check {
    same("carried values", &operands[..results.len().min(operands.len())], results)?;
    check_region(body, operands, results)
}

fn check_combiner(combiner: &Graph, combined: &[TensorType]) -> Check {
    let scalars = reshaped(combined, &[]);
    check_region(combiner, &[&scalars[..], &scalars].concat(), &scalars)?;
    for node in combiner.nodes() {
        let is_simple = matches!(node.op, Op::Elementwise(_) | Op::Constant(_))
            && node.results.iter().all(|&result| combiner.shape(result).is_empty());
        require!(is_simple, "the combiner's {} is not elementwise on scalars", node.op.name());
    }
    Ok(())
}
