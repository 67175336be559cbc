//! Parses graphs.

use std::str::FromStr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::literal::encode_number;
use crate::{
    Addressing, AffineIndex, AffineMap, Contraction, Dims, ElementType, Elementwise, Graph,
    Literal, Op, Padding, Region, TensorType, Value,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {fault}")]
pub struct ParseError {
    pub line: usize,
    pub fault: String,
}

type Result<T> = std::result::Result<T, ParseError>;

const MAX_NESTING: usize = 256;

impl FromStr for Graph {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { text, rest: text, depth: 0 };
        let graph = parser.graph()?;
        if parser.peek().is_empty() { Ok(graph) } else { Err(parser.expected("the end")) }
    }
}

struct Parser<'t> {
    text: &'t str,
    rest: &'t str,
    depth: usize,
}

/// The values of one graph by name.
type Names<'t> = FxHashMap<&'t str, Value>;

impl<'t> Parser<'t> {
    fn error(&self, fault: String) -> ParseError {
        let read = &self.text[..self.text.len() - self.rest.len()];
        ParseError { line: read.matches('\n').count() + 1, fault }
    }

    fn expected(&self, what: &str) -> ParseError {
        let found: String = self.rest.lines().next().unwrap_or("").chars().take(24).collect();
        self.error(format!("expected {what}, found {found:?}"))
    }

    /// What remains after any spaces and comments.
    fn peek(&mut self) -> &'t str {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest.trim_start());
        }
        self.rest
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek().strip_prefix(token).inspect(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// Reads a run of letters, digits and `extra` characters, if `read` can make sense of it.
    fn run<T>(
        &mut self,
        extra: &str,
        what: &str,
        read: impl Fn(&'t str) -> Option<T>,
    ) -> Result<T> {
        let rest = self.peek();
        let after = rest.trim_start_matches(|c: char| c.is_alphanumeric() || extra.contains(c));
        let run = Some(&rest[..rest.len() - after.len()]).filter(|run| !run.is_empty());
        let item = run.and_then(read).ok_or_else(|| self.expected(what))?;
        self.rest = after;
        Ok(item)
    }

    fn word<T: FromStr>(&mut self, what: &str) -> Result<T> {
        self.run("_", what, |word| word.parse().ok())
    }

    fn integer<T: FromStr>(&mut self) -> Result<T> {
        self.run("-", "an integer", |word| word.parse().ok())
    }

    /// Items between commas, up to a closing token that is left unread.
    fn list<T>(
        &mut self,
        end: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.peek().starts_with(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn dims(&mut self, end: &str) -> Result<Dims> {
        Ok(self.list(end, Self::integer)?.into())
    }

    fn name(&mut self) -> Result<&'t str> {
        self.expect("%")?;
        self.run("_", "a name", Some)
    }

    fn ty(&mut self) -> Result<TensorType> {
        let (element, ()) = (self.word("an element type")?, self.expect("[")?);
        let (shape, ()) = (self.dims("]")?, self.expect("]")?);
        Ok(TensorType { element, shape })
    }

    /// Names with their types, and the token after them.
    fn declarations(&mut self, end: &str) -> Result<(Vec<&'t str>, Vec<TensorType>)> {
        let declarations = self.list(end, |this| {
            let name = this.name()?;
            this.expect(":")?;
            Ok((name, this.ty()?))
        })?;
        self.expect(end)?;
        Ok(declarations.into_iter().unzip())
    }

    /// Values that are already defined, and the token after them.
    fn values(&mut self, names: &Names, end: &str) -> Result<Vec<Value>> {
        let values = self.list(end, |this| {
            let name = this.name()?;
            names.get(name).copied().ok_or_else(|| this.error(format!("%{name} is not defined")))
        })?;
        self.expect(end)?;
        Ok(values)
    }

    /// Gives each new name to the next value.
    fn define(&self, names: &mut Names<'t>, new: Vec<&'t str>) -> Result<()> {
        for name in new {
            if names.insert(name, Value(names.len() as u32)).is_some() {
                return Err(self.error(format!("%{name} is defined twice")));
            }
        }
        Ok(())
    }

    fn graph(&mut self) -> Result<Graph> {
        if self.depth == MAX_NESTING {
            return Err(self.error(format!("regions nest more than {MAX_NESTING} deep")));
        }
        self.depth += 1;
        self.expect("(")?;
        let (parameters, types) = self.declarations(")")?;
        let (mut graph, mut names) = (Graph::new(types), Names::default());
        self.define(&mut names, parameters)?;
        self.expect("{")?;
        while !self.eat("return") {
            self.node(&mut graph, &mut names)?;
        }
        graph.results = self.values(&names, "}")?;
        self.depth -= 1;
        Ok(graph)
    }

    fn node(&mut self, graph: &mut Graph, names: &mut Names<'t>) -> Result<()> {
        let has_results = self.peek().starts_with('%');
        let (results, types) =
            if has_results { self.declarations("=")? } else { Default::default() };
        let mut op = self.op(types.first().map_or(ElementType::Token, |ty| ty.element))?;
        self.expect("(")?;
        let operands = self.values(names, ")")?;
        self.define(names, results)?;
        match &mut op {
            Op::Scatter { combiner: region, .. } | Op::Spmd { region, .. }
                if self.peek().starts_with('(') =>
            {
                *region = Some(self.region()?);
            }
            Op::Reduce { combiner: region, .. } | Op::Repeat { body: region, .. } => {
                *region = self.region()?;
            }
            Op::While { condition, body } => (*condition, *body) = (self.region()?, self.region()?),
            Op::Case(branches) => {
                while self.peek().starts_with('(') {
                    branches.push(self.region()?);
                }
            }
            _ => {}
        }
        graph.push(op, &operands, &types);
        Ok(())
    }

    fn region(&mut self) -> Result<Region> {
        self.graph().map(Arc::new)
    }

    /// An operation with its attributes, and with its regions still empty.
    fn op(&mut self, element: ElementType) -> Result<Op> {
        let name = self.run("_", "an operation", Some)?;
        if self.eat("[") {
            let op = self.op_with_attributes(name, element)?;
            self.expect("]")?;
            return Ok(op);
        }
        Ok(match name {
            "reshape" => Op::Reshape,
            "while" => Op::While { condition: Region::default(), body: Region::default() },
            "case" => Op::Case(Vec::new()),
            "convert" => Op::Elementwise(Elementwise::Convert(element)),
            "bitcast" => Op::Elementwise(Elementwise::Bitcast(element)),
            _ => Op::Elementwise(plain_elementwise(name).ok_or_else(|| {
                self.error(format!("there is no operation {name} without attributes"))
            })?),
        })
    }

    fn op_with_attributes(&mut self, name: &str, element: ElementType) -> Result<Op> {
        Ok(match name {
            "constant" => Op::Constant(self.literal(element.component())?),
            "undefined" => Op::Undefined,
            "iota" => Op::Iota(self.integer()?),
            "compare" => Op::Elementwise(Elementwise::Compare(self.word("a comparison")?)),
            "threefry" => Op::Elementwise(Elementwise::Threefry(self.integer()?)),
            "view" => Op::View(AffineMap(self.list("]", Self::index)?)),
            "pad" => Op::Pad(self.list("]", |this| {
                let (low, ()) = (this.integer()?, this.expect(":")?);
                let (high, ()) = (this.integer()?, this.expect(":")?);
                Ok(Padding { low, high, interior: this.integer()? })
            })?),
            "concatenate" => Op::Concatenate(self.integer()?),
            "gather" => Op::Gather(self.addressing()?),
            "scatter" => Op::Scatter { addressing: self.addressing()?, combiner: None },
            "reduce" => Op::Reduce { axes: self.dims("]")?, combiner: Region::default() },
            "scan" => {
                let (combine, ()) =
                    (self.run("", "an operation", plain_elementwise)?, self.expect(",")?);
                let (axis, ()) = (self.integer()?, self.expect(",")?);
                let reverse = self.eat("reverse");
                if !reverse {
                    self.expect("forward")?;
                }
                Op::Scan { axis, reverse, combine }
            }
            "dot" => {
                let (lhs, ()) = (self.dims(";")?, self.expect(";")?);
                let (rhs, ()) = (self.dims(";")?, self.expect(";")?);
                Op::Dot(Contraction { lhs, rhs, factors: self.word("a form of factors")? })
            }
            "repeat" => Op::Repeat { count: self.integer()?, body: Region::default() },
            "routine" => Op::Routine(self.ron()?),
            "spmd" => Op::Spmd { directive: self.ron()?, region: None },
            "host" | "host_effect" => {
                let (call, ()) = (self.ron()?, self.expect(";")?);
                let (operand_types, ()) = (self.list(";", Self::ty)?, self.expect(";")?);
                let result_types = self.list("]", Self::ty)?;
                Op::Host { call, has_effects: name != "host", operand_types, result_types }
            }
            _ => return Err(self.error(format!("there is no operation {name} with attributes"))),
        })
    }

    fn literal(&mut self, element: ElementType) -> Result<Literal> {
        let bits = |text: &str| match text.strip_prefix("0x") {
            Some(digits) => u128::from_str_radix(digits, 16).ok(),
            // Rounding twice, by way of an `f64`, can miss by one place.
            None if element == ElementType::F32 => Some(text.parse::<f32>().ok()?.to_bits().into()),
            None if element.is_float() => encode_number(element, text.parse().ok()?),
            None => Some(text.parse::<i128>().ok()? as u128),
        };
        let elements = self.list("]", |this| this.run("+-.", "an element", bits))?;
        let bytes =
            elements.into_iter().flat_map(|bits| Literal::from_bits(element, bits).0.to_vec());
        Ok(Literal(bytes.collect()))
    }

    fn addressing(&mut self) -> Result<Addressing> {
        let (map, ()) = (AffineMap(self.list(";", Self::index)?), self.expect(";")?);
        Ok(Addressing { map, axes: self.dims("]")? })
    }

    /// A sum of terms such as `2*i0`, `-i1` and `3`.
    fn index(&mut self) -> Result<AffineIndex> {
        let mut index = AffineIndex::default();
        loop {
            let sign = if self.eat("-") { -1 } else { 1 };
            let is_bare = self.peek().starts_with('i');
            let factor = sign * if is_bare { 1 } else { self.word::<i64>("a term")? };
            if is_bare || self.eat("*") {
                self.expect("i")?;
                index.terms.push((self.word("an axis")?, factor));
            } else {
                index.offset = index.offset.wrapping_add(factor);
            }
            if !self.eat("+") && !self.peek().starts_with('-') {
                return Ok(index);
            }
        }
    }

    fn ron<T: serde::de::DeserializeOwned>(&mut self) -> Result<T> {
        let reader = ron::Deserializer::from_str(self.rest);
        let mut reader = reader.map_err(|error| self.error(error.to_string()))?;
        let data = T::deserialize(&mut reader).map_err(|error| self.error(error.to_string()))?;
        self.rest = &self.rest[self.rest.len() - reader.remainder().len()..];
        Ok(data)
    }
}

/// An elementwise operation that has no field.
fn plain_elementwise(name: &str) -> Option<Elementwise> {
    use Elementwise::*;
    #[rustfmt::skip]
    const ALL: &[Elementwise] = &[
        Neg, Abs, Sign, Not, PopCount, LeadingZeros, Floor, Ceil, RoundEven, RoundAway, Sqrt, Rsqrt,
        Cbrt, Exp, Exp2, Expm1, Log, Log2, Log1p, Logistic, Sin, Cos, Tan, Tanh, Erf, Real, Imag,
        Add, Sub, Mul, Div, Rem, Pow, Atan2, Max, Min, And, Or, Xor, ShiftLeft, ShiftRightLogical,
        ShiftRightArithmetic, Complex, Select, Fma,
    ];
    ALL.iter().copied().find(|&op| <&str>::from(op) == name)
}
