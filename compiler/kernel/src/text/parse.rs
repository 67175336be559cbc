//! Reads the text form. Values may have any names, and are numbered as they are defined.

use std::str::FromStr;

use rustc_hash::FxHashMap;

use crate::{Block, GpuOp, Instruction, Kernel, Op, Scalar, SharedArray, Type, Value, Workgroup};

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ParseError {
    pub line: usize,
    pub message: String,
}

type Result<T> = std::result::Result<T, String>;

impl FromStr for Kernel {
    type Err = ParseError;

    fn from_str(text: &str) -> std::result::Result<Self, ParseError> {
        let mut parser = Parser {
            lines: text.lines(),
            line: 0,
            types: Vec::new(),
            names: FxHashMap::default(),
            workgroup: Workgroup::default(),
        };
        match parser.instructions() {
            Ok((instructions, None)) => {
                let body = Block { instructions, ..Block::default() };
                Ok(Self { types: parser.types, body, workgroup: parser.workgroup })
            }
            Ok(_) => Err("no block is open".to_owned()),
            Err(message) => Err(message),
        }
        .map_err(|message| ParseError { line: parser.line, message })
    }
}

fn parse<T: FromStr>(word: &str, what: &str) -> Result<T> {
    word.parse().map_err(|_| format!("`{word}` is not {what}"))
}

/// Of `%name:type`.
fn name_and_type(word: &str) -> Result<(&str, Type)> {
    let (name, ty) = word.split_once(':').ok_or(format!("`{word}` has no type"))?;
    let (scalar, lanes) = ty.split_once('x').unwrap_or((ty, "1"));
    Ok((name, parse::<Scalar>(scalar, "a type")?.lanes(parse(lanes, "a count of lanes")?)))
}

fn constant(word: &str, scalar: Scalar) -> Result<u64> {
    let bits = match (word.strip_prefix("0x"), scalar) {
        (Some(digits), _) => u64::from_str_radix(digits, 16).map_err(|error| error.to_string())?,
        (_, Scalar::F32) => parse::<f32>(word, "a number")?.to_bits().into(),
        (_, Scalar::F64) => parse::<f64>(word, "a number")?.to_bits(),
        _ => parse::<i64>(word, "an integer")? as u64,
    };
    Ok(bits & scalar.ones())
}

fn op(words: &[&str], result: Option<Type>, blocks: Vec<Block>) -> Result<Op> {
    let numbers = || words[1..].iter();
    let unknown = || format!("there is no instruction `{}` of this form", words.join(" "));
    Ok(match (words, blocks.len()) {
        (["loop"], _) => Op::Loop(Box::new(
            <[Block; 1]>::try_from(blocks).map(|[body]| body).map_err(|_| unknown())?,
        )),
        (["if"], _) => Op::If(blocks.try_into().map_err(|_| unknown())?),
        (_, 1..) => return Err(unknown()),
        (["constant", word], _) => {
            Op::Constant(constant(word, result.ok_or_else(unknown)?.scalar)?)
        }
        (["binding", index], _) => Op::Binding(parse(index, "an index")?),
        (["push_constant", index], _) => Op::PushConstant(parse(index, "an index")?),
        (["cast", cast], _) => Op::Cast(parse(cast, "a cast")?),
        (["table", ..], _) => {
            Op::Table(numbers().map(|w| parse(w, "a word")).collect::<Result<_>>()?)
        }
        (["shuffle", ..], _) => {
            Op::Shuffle(numbers().map(|w| parse(w, "a lane")).collect::<Result<_>>()?)
        }
        (["load"] | ["load", "invariant"], _) => Op::Load { invariant: words.len() == 2 },
        (["gather"] | ["gather", "invariant"], _) => Op::Gather { invariant: words.len() == 2 },
        (["shared_load", array], _) => Op::Gpu(GpuOp::SharedLoad(parse(array, "an index")?)),
        (["shared_store", array], _) => Op::Gpu(GpuOp::SharedStore(parse(array, "an index")?)),
        (["tile_load", array], _) => Op::Gpu(GpuOp::TileLoad(parse(array, "an index")?)),
        (["tile_store", array], _) => Op::Gpu(GpuOp::TileStore(parse(array, "an index")?)),
        (["narrow_load", bits], _) => Op::Gpu(GpuOp::NarrowLoad(parse(bits, "a width")?)),
        (["narrow_store", bits], _) => Op::Gpu(GpuOp::NarrowStore(parse(bits, "a width")?)),
        (["atomic", op], _) => Op::Gpu(GpuOp::Atomic(parse(op, "an operation")?)),
        (&[name], _) => plain_op(name).ok_or_else(unknown)?,
        _ => return Err(unknown()),
    })
}

fn plain_op(name: &str) -> Option<Op> {
    use {GpuOp::*, Op::*};
    let gpu = [
        Invocation,
        MultiplyAdd,
        Exp2,
        Barrier,
        SubgroupShuffle,
        SubgroupShuffleXor,
        CompareExchange,
        TileMultiply,
        Pack,
        TableLoad,
    ];
    let plain = [
        LaneIndex, Scratch, Workgroup, Select, Fma, PairFma, QuadFma, Splat, Extract, Any, Offset,
        Pin, Store, Scatter,
    ];
    (plain.into_iter().find(|op| <&str>::from(op) == name))
        .or(gpu.into_iter().find(|op| <&str>::from(op) == name).map(Gpu))
        .or(name.parse().ok().map(Unary))
        .or(name.parse().ok().map(Binary))
        .or(name.parse().ok().map(Compare))
}

/// What comes before a `{`, and what comes after if there is one.
fn split_at_brace<'a, 'b>(words: &'b [&'a str]) -> (&'b [&'a str], Option<Vec<&'a str>>) {
    match words.iter().position(|&word| word == "{") {
        Some(brace) => (&words[..brace], Some(words[brace + 1..].to_vec())),
        None => (words, None),
    }
}

struct Parser<'a> {
    lines: std::str::Lines<'a>,
    line: usize,
    types: Vec<Type>,
    names: FxHashMap<&'a str, Value>,
    workgroup: Workgroup,
}

impl<'a> Parser<'a> {
    fn define(&mut self, word: &'a str) -> Result<Value> {
        let ((name, ty), value) = (name_and_type(word)?, Value(self.types.len() as u32));
        self.types.push(ty);
        self.names
            .insert(name, value)
            .map_or(Ok(value), |_| Err(format!("{name} is defined twice")))
    }

    fn values<C: FromIterator<Value>>(&self, words: &[&str]) -> Result<C> {
        let value =
            |word: &&str| self.names.get(word).copied().ok_or(format!("{word} is not defined"));
        words.iter().map(value).collect()
    }

    /// Reads up to the end, or up to a `}`, and then also gives the words after it.
    fn instructions(&mut self) -> Result<(Vec<Instruction>, Option<Vec<&'a str>>)> {
        let mut instructions = Vec::new();
        while let Some(line) = self.lines.next() {
            self.line += 1;
            let words: Vec<&str> =
                line.split_whitespace().take_while(|w| !w.starts_with('#')).collect();
            match words[..] {
                [] => {}
                ["invocations", count] => self.workgroup.invocations = parse(count, "a count")?,
                ["shared", scalar, length] => self.workgroup.shared.push(SharedArray {
                    scalar: parse(scalar, "a type")?,
                    length: parse(length, "a count")?,
                }),
                ["}", ref rest @ ..] => return Ok((instructions, Some(rest.to_vec()))),
                _ => instructions.push(self.instruction(&words)?),
            }
        }
        Ok((instructions, None))
    }

    fn instruction(&mut self, words: &[&'a str]) -> Result<Instruction> {
        let equals = words.iter().position(|&word| word == "=");
        let (results, words) =
            equals.map_or((&[][..], words), |at| (&words[..at], &words[at + 1..]));
        let (words, mut opening) = split_at_brace(words);
        let (head, operands) =
            words.split_at(words.iter().take_while(|w| !w.starts_with('%')).count());
        let (operands, mut blocks) = (self.values(operands)?, Vec::new());
        while let Some(arguments) = opening {
            let arguments =
                arguments.iter().map(|word| self.define(word)).collect::<Result<_>>()?;
            let (instructions, closing) = self.instructions()?;
            let closing = closing.ok_or("a block is not closed")?;
            let (results, next) = split_at_brace(&closing);
            blocks.push(Block { arguments, instructions, results: self.values(results)? });
            opening = next;
        }
        let first_type = results.first().map(|word| name_and_type(word)).transpose()?.map(|r| r.1);
        let op = op(head, first_type, blocks)?;
        let results = results.iter().map(|word| self.define(word)).collect::<Result<_>>()?;
        Ok(Instruction { op, operands, results })
    }
}
