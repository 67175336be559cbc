//! Prints graphs.

use std::fmt::{Display, Formatter, Result};

use itertools::Itertools;

use crate::literal::{decode_float, decode_integer};
use crate::{
    Addressing, AffineIndex, AffineMap, ElementType, Elementwise, Graph, Literal, Node, Op, Value,
};

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.print(f, 0)
    }
}

impl Graph {
    fn print(&self, f: &mut Formatter<'_>, indent: usize) -> Result {
        let typed = |value: Value| format!("{value}: {}", self.ty(value));
        writeln!(f, "({}) {{", self.parameters().map(typed).format(", "))?;
        for node in self.nodes() {
            write!(f, "{:indent$}  ", "")?;
            if !node.results.is_empty() {
                write!(f, "{} = ", node.results.iter().copied().map(typed).format(", "))?;
            }
            self.print_op(f, node)?;
            write!(f, "({})", node.operands.iter().format(", "))?;
            for region in node.op.regions() {
                f.write_str(" ")?;
                region.print(f, indent + 2)?;
            }
            writeln!(f)?;
        }
        let results = format!("return {}", self.results.iter().format(", "));
        write!(f, "{0:indent$}  {1}\n{0:indent$}}}", "", results.trim_end())
    }

    fn print_op(&self, f: &mut Formatter<'_>, node: &Node) -> Result {
        f.write_str(node.op.name())?;
        match &node.op {
            Op::Constant(literal) => {
                let element = node.results.first().map_or(ElementType::U8, |&v| self.ty(v).element);
                write!(f, "[{}]", elements(element.component(), literal).format(", "))
            }
            Op::Iota(axis) | Op::Concatenate(axis) => write!(f, "[{axis}]"),
            Op::Elementwise(Elementwise::Compare(comparison)) => write!(f, "[{comparison}]"),
            Op::Elementwise(Elementwise::Threefry(word)) => write!(f, "[{word}]"),
            Op::View(map) => write!(f, "[{map}]"),
            Op::Pad(padding) => {
                let axes = padding.iter().map(|p| format!("{}:{}:{}", p.low, p.high, p.interior));
                write!(f, "[{}]", axes.format(", "))
            }
            Op::Gather(Addressing { map, axes })
            | Op::Scatter { addressing: Addressing { map, axes }, .. } => {
                write!(f, "[{map}; {}]", axes.iter().format(", "))
            }
            Op::Reduce { axes, .. } => write!(f, "[{}]", axes.iter().format(", ")),
            Op::Scan { axis, reverse, combine } => {
                let direction = if *reverse { "reverse" } else { "forward" };
                write!(f, "[{}, {axis}, {direction}]", <&str>::from(combine))
            }
            Op::Dot(loops) => {
                write!(
                    f,
                    "[{}; {}; ",
                    loops.lhs.iter().format(", "),
                    loops.rhs.iter().format(", ")
                )?;
                write!(f, "{}]", loops.factors)
            }
            Op::Repeat { count, .. } => write!(f, "[{count}]"),
            Op::Spmd { directive, .. } => write!(f, "[{}]", to_ron(directive)?),
            Op::Routine(routine) => write!(f, "[{}]", to_ron(routine)?),
            Op::Host { call, operand_types, result_types, .. } => {
                let [operands, results] =
                    [operand_types, result_types].map(|t| t.iter().join(", "));
                write!(f, "[{}; {operands}; {results}]", to_ron(call)?)
            }
            Op::Elementwise(_) | Op::Undefined | Op::Reshape | Op::While { .. } | Op::Case(_) => {
                Ok(())
            }
        }
    }
}

impl Op {
    /// The operation's name in the text form.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Constant(_) => "constant",
            Self::Iota(_) => "iota",
            Self::Undefined => "undefined",
            Self::Elementwise(op) => op.into(),
            Self::View(_) => "view",
            Self::Reshape => "reshape",
            Self::Pad(_) => "pad",
            Self::Concatenate(_) => "concatenate",
            Self::Gather(_) => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Reduce { .. } => "reduce",
            Self::Scan { .. } => "scan",
            Self::Dot(_) => "dot",
            Self::While { .. } => "while",
            Self::Repeat { .. } => "repeat",
            Self::Case(_) => "case",
            Self::Routine(_) => "routine",
            Self::Spmd { .. } => "spmd",
            Self::Host { has_effects: false, .. } => "host",
            Self::Host { has_effects: true, .. } => "host_effect",
        }
    }
}

fn to_ron(data: &impl serde::Serialize) -> std::result::Result<String, std::fmt::Error> {
    ron::to_string(data).map_err(|_| std::fmt::Error)
}

/// A NaN prints as bits, which keeps its sign and payload.
fn elements(element: ElementType, literal: &Literal) -> impl Iterator<Item = String> {
    literal.0.chunks(element.bytes().max(1)).map(move |bytes| {
        let bits = Literal(bytes.into()).bits();
        let text = match decode_float(element, bits).filter(|number| !number.is_nan()) {
            Some(number) if element == ElementType::F64 => Some(format!("{number:?}")),
            Some(number) => Some(format!("{:?}", number as f32)),
            None if element.is_float() || element == ElementType::Token => None,
            None => Some(decode_integer(element, bits).to_string()),
        };
        text.unwrap_or_else(|| format!("{bits:#x}"))
    })
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for AffineMap {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}", self.0.iter().format(", "))
    }
}

impl Display for AffineIndex {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        for (position, &(axis, coefficient)) in self.terms.iter().enumerate() {
            match (position, coefficient) {
                (_, ..0) => f.write_str("-")?,
                (1.., _) => f.write_str("+")?,
                _ => {}
            }
            match coefficient.unsigned_abs() {
                1 => write!(f, "i{axis}")?,
                magnitude => write!(f, "{magnitude}*i{axis}")?,
            }
        }
        match self.offset {
            offset if self.terms.is_empty() => write!(f, "{offset}"),
            0 => Ok(()),
            offset => write!(f, "{offset:+}"),
        }
    }
}
