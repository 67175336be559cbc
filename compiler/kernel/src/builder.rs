//! Builds a kernel, sharing equal instructions and hoisting them out of loops.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::{Block, Cast, Instruction, Kernel, Op, Type, Value, Workgroup};

type Key = (Op, SmallVec<[Value; 4]>, Type);

/// A block that is still being written.
#[derive(Default)]
struct Scope {
    block: Block,
    /// The operands of the instruction that will hold the block.
    operands: SmallVec<[Value; 4]>,
    /// The first branch, while the second is written.
    then_block: Option<Block>,
    /// The outermost scope that instructions may be hoisted to: nothing leaves a branch.
    hoist_limit: usize,
    shared: FxHashMap<Key, Value>,
    /// The results of [`Builder::function`], by its name and operands.
    functions: FxHashMap<(&'static str, Vec<Value>), Vec<Value>>,
}

#[derive(Default)]
struct Definition {
    depth: usize,
    constant: Option<u64>,
    /// The scalar that fills every lane.
    splat_of: Option<Value>,
    is_lane_index: bool,
    /// The cast that made it, and its operand.
    cast_of: Option<(Cast, Value)>,
}

pub struct Builder {
    types: Vec<Type>,
    definitions: Vec<Definition>,
    scopes: Vec<Scope>,
    pub(crate) workgroup: Workgroup,
    /// Whether the maths library may use [`crate::GpuOp::Exp2`].
    pub has_exp2: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            types: Vec::new(),
            definitions: Vec::new(),
            scopes: vec![Scope::default()],
            workgroup: Workgroup::default(),
            has_exp2: false,
        }
    }
}

impl Builder {
    pub fn ty(&self, value: Value) -> Type {
        self.types[value.index()]
    }

    /// The bits in every lane, if a value is a constant.
    pub fn constant_bits(&self, value: Value) -> Option<u64> {
        self.definitions[value.index()].constant
    }

    /// The scalar that a vector was splatted from.
    pub fn splat_of(&self, value: Value) -> Option<Value> {
        self.definitions[value.index()].splat_of
    }

    pub(crate) fn is_lane_index(&self, value: Value) -> bool {
        self.definitions[value.index()].is_lane_index
    }

    pub(crate) fn cast_of(&self, value: Value) -> Option<(Cast, Value)> {
        self.definitions[value.index()].cast_of
    }

    /// How many blocks surround a value's definition.
    pub fn depth(&self, value: Value) -> usize {
        self.definitions[value.index()].depth
    }

    fn define(&mut self, ty: Type, depth: usize) -> Value {
        self.types.push(ty);
        self.definitions.push(Definition { depth, ..Definition::default() });
        Value(self.types.len() as u32 - 1)
    }

    /// An instruction whose result depends only on its operands.
    pub(crate) fn pure(&mut self, op: Op, operands: &[Value], ty: Type) -> Value {
        let needed = operands.iter().map(|&operand| self.depth(operand)).max().unwrap_or(0);
        let limit = if operands.is_empty() { 0 } else { self.innermost().hoist_limit };
        let depth = needed.max(limit);
        let key = (op, SmallVec::from(operands), ty);
        if let Some(&value) = self.scopes[needed..=depth].iter().find_map(|s| s.shared.get(&key)) {
            return value;
        }
        let value = self.define(ty, depth);
        match key.0 {
            Op::Constant(bits) => self.definitions[value.index()].constant = Some(bits),
            Op::Splat => self.definitions[value.index()].splat_of = Some(operands[0]),
            Op::LaneIndex => self.definitions[value.index()].is_lane_index = true,
            Op::Cast(cast) => self.definitions[value.index()].cast_of = Some((cast, operands[0])),
            _ => {}
        }
        let instruction =
            Instruction { op: key.0.clone(), operands: key.1.clone(), results: smallvec![value] };
        self.scopes[depth].block.instructions.push(instruction);
        self.scopes[depth].shared.insert(key, value);
        value
    }

    /// Shares and hoists code with loops and branches as if it were one instruction. What `build`
    /// makes must depend only on `name` and `operands`, and must write no memory.
    pub fn function(
        &mut self,
        name: &'static str,
        operands: &[Value],
        build: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> Vec<Value> {
        let needed = operands.iter().map(|&operand| self.depth(operand)).max().unwrap_or(0);
        let depth = needed.max(self.innermost().hoist_limit);
        let key = (name, operands.to_vec());
        if let Some(results) = self.scopes[..=depth].iter().find_map(|s| s.functions.get(&key)) {
            return results.clone();
        }
        let inner = self.scopes.split_off(depth + 1);
        let results = build(self);
        self.innermost().functions.insert(key, results.clone());
        self.scopes.extend(inner);
        results
    }

    /// An instruction that stays where it is put.
    pub(crate) fn ordered(&mut self, op: Op, operands: &[Value], types: &[Type]) -> Vec<Value> {
        let depth = self.scopes.len() - 1;
        let results: Vec<Value> = types.iter().map(|&ty| self.define(ty, depth)).collect();
        let instruction =
            Instruction { op, operands: operands.into(), results: results[..].into() };
        self.innermost().block.instructions.push(instruction);
        results
    }

    fn innermost(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("the kernel's body is always open")
    }

    fn close(&mut self, results: &[Value]) -> Scope {
        let mut scope = self.scopes.pop().expect("a block is open");
        scope.block.results = results.to_vec();
        scope
    }

    fn types_of(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// Opens a loop that runs at least once, and gives the values that it carries.
    pub fn begin_loop(&mut self, initial: &[Value]) -> Vec<Value> {
        let depth = self.scopes.len();
        let arguments: Vec<Value> =
            initial.iter().map(|&v| self.define(self.ty(v), depth)).collect();
        let block = Block { arguments: arguments.clone(), ..Block::default() };
        let hoist_limit = self.innermost().hoist_limit;
        self.scopes.push(Scope {
            block,
            operands: initial.into(),
            hoist_limit,
            ..Scope::default()
        });
        arguments
    }

    /// Closes a loop, and gives the last values of `next`.
    pub fn end_loop(&mut self, again: Value, next: &[Value]) -> Vec<Value> {
        let scope = self.close(&[&[again], next].concat());
        self.ordered(Op::Loop(Box::new(scope.block)), &scope.operands, &self.types_of(next))
    }

    pub fn begin_if(&mut self, condition: Value) {
        let hoist_limit = self.scopes.len();
        self.scopes.push(Scope { operands: smallvec![condition], hoist_limit, ..Scope::default() });
    }

    /// Closes the first branch with its results, and opens the second.
    pub fn begin_else(&mut self, results: &[Value]) {
        let first = self.close(results);
        self.begin_if(first.operands[0]);
        self.innermost().then_block = Some(first.block);
    }

    /// Closes the second branch with its results, and gives those of the branch that ran.
    pub fn end_if(&mut self, results: &[Value]) -> Vec<Value> {
        let second = self.close(results);
        let branches = [second.then_block.expect("begin_else comes first"), second.block];
        self.ordered(Op::If(Box::new(branches)), &second.operands, &self.types_of(results))
    }

    /// The kernel, less all that no store needs, with its values numbered in order.
    pub fn finish(mut self) -> Kernel {
        let body = self.close(&[]).block;
        crate::prune::prune(Kernel { types: self.types, body, workgroup: self.workgroup })
    }
}
