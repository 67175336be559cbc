//! Calls into the client's code.

use ferrule_graph::{Builder, Dims, ElementType, TensorType, Value};
use ferrule_program::HostCall;
use itertools::Itertools;

use super::{check_permutation, check_types};
use crate::error::{Result, ensure};

/// For each tensor in turn, its axes from the innermost in memory to the outermost. An empty list
/// means that all are row-major.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layouts {
    pub operands: Vec<Dims>,
    pub results: Vec<Dims>,
}

/// The handler sees each tensor's own shape, with the elements in the order of its layout.
pub(crate) fn custom_call(
    b: &mut Builder,
    call: HostCall,
    has_effects: bool,
    operands: &[Value],
    result_types: &[TensorType],
    layouts: &Layouts,
) -> Result<Vec<Value>> {
    let operand_orders = memory_orders(&layouts.operands, &b.types(operands))?;
    let result_orders = memory_orders(&layouts.results, result_types)?;
    let mut operands = operands.to_vec();
    for (operand, order) in operands.iter_mut().zip(operand_orders).filter(|(_, o)| !o.is_sorted())
    {
        let (shape, stored) = (b.dims(*operand), b.transpose(*operand, &order));
        *operand = b.reshape(stored, &shape);
    }
    let mut results = b.host(call, has_effects, &operands, result_types).to_vec();
    for (result, order) in results.iter_mut().zip(result_orders).filter(|(_, o)| !o.is_sorted()) {
        let shape = b.dims(*result);
        let stored = b.reshape(*result, &order.iter().map(|&axis| shape[axis]).collect_vec());
        *result = b.broadcast(stored, &order, &shape);
    }
    Ok(results)
}

/// Each tensor's axes from the outermost in memory to the innermost.
fn memory_orders(layouts: &[Dims], types: &[TensorType]) -> Result<Vec<Dims>> {
    ensure!(layouts.is_empty() || layouts.len() == types.len(), "some layouts are missing");
    let order = |(layout, ty): (&Dims, &TensorType)| {
        check_permutation(layout, ty.rank())?;
        Ok(layout.iter().rev().copied().collect())
    };
    layouts.iter().zip(types).map(order).collect()
}

/// `call` is a send, from one tensor and a token to a token, or a receive, the other way about.
pub(crate) fn transfer(
    b: &mut Builder,
    call: HostCall,
    operands: &[Value],
    result_types: &[TensorType],
) -> Result<Vec<Value>> {
    let counts = if matches!(call, HostCall::Send { .. }) { (2, 1) } else { (1, 2) };
    ensure!((operands.len(), result_types.len()) == counts, "it must transfer one tensor");
    let token = [TensorType::scalar(ElementType::Token)];
    check_types(b, &operands[counts.0 - 1..], &token, "the last operands")?;
    Ok(b.host(call, true, operands, result_types).to_vec())
}
