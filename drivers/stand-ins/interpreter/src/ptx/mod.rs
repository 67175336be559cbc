//! Reads a module of PTX that holds one kernel.

mod decode;
mod mma;
mod warp;

use ferrule_program::GpuArchitecture;
use rustc_hash::FxHashMap;

use crate::memory::{DATA_ADDRESS, PARAMETERS_ADDRESS};
use crate::{Code, Result, Signature, UNWRITTEN, fault, parse_integer, require};
use warp::{BLOCK_ROW, LANES, Program, Row, THREAD_ROW};

struct Loader {
    signature: Signature,
    target: GpuArchitecture,
    /// The first contents of a warp's registers. Constants are registers too.
    registers: Vec<u64>,
    rows: FxHashMap<String, Row>,
    /// The addresses of variables and parameters.
    symbols: FxHashMap<String, u64>,
    labels: FxHashMap<String, usize>,
}

/// The word that follows `key`.
fn after<'a>(text: &'a str, key: &str) -> Result<&'a str> {
    let words = text.split_once(key).map(|(_, rest)| rest.split([' ', '\t', '\n', '(', ',']));
    let word = words.and_then(|mut words| words.find(|word| !word.is_empty()));
    word.ok_or_else(|| fault!("the PTX has no {key}"))
}

fn number(text: &str) -> Result<u64> {
    parse_integer(text.trim()).ok_or_else(|| fault!("`{text}` is not a number"))
}

pub(crate) fn load(image: &[u8], gpu: GpuArchitecture) -> Result<(Signature, Box<dyn Code>)> {
    let text = str::from_utf8(image).map_err(|_| fault!("the PTX is not text"))?;
    let lines = text.trim_end_matches('\0').lines().filter_map(|line| line.split("//").next());
    let text = lines.collect::<Vec<_>>().join("\n");
    let target = after(&text, ".target")?;
    let runs = gpu.runs().into_iter().find(|known| known.to_string() == target);
    require!(after(&text, ".address_size")? == "64", "addresses are not of 64 bits");
    let mut loader = Loader {
        signature: Signature { name: after(&text, ".entry")?.into(), ..Signature::default() },
        target: runs.ok_or_else(|| fault!("{gpu} does not run PTX for {target}"))?,
        registers: vec![0; 2 * LANES],
        rows: [("%tid.x".into(), THREAD_ROW), ("%ctaid.x".into(), BLOCK_ROW)].into_iter().collect(),
        symbols: FxHashMap::default(),
        labels: FxHashMap::default(),
    };
    let sections = text.split_once(".entry").and_then(|(variables, kernel)| {
        let (header, body) = kernel.split_once('{')?;
        Some((variables, header, body.trim_end().strip_suffix('}')?))
    });
    let (variables, header, body) = sections.ok_or_else(|| fault!("the kernel has no end"))?;
    for line in variables.lines().filter(|line| line.contains(';')) {
        loader.variable(line.trim().trim_end_matches(';'))?;
    }
    loader.header(header)?;
    let texts = loader.statements(body)?;
    let steps = texts.iter().map(|text| loader.decode(text).map_err(|fault| fault.at(text)));
    let steps = steps.collect::<Result<_>>()?;
    Ok((loader.signature, Box::new(Program { registers: loader.registers, steps, texts })))
}

impl Loader {
    fn header(&mut self, header: &str) -> Result<()> {
        self.signature.block = number(after(header, ".reqntid")?)? as u32;
        for parameter in header.split(".param ").skip(1) {
            let words: Vec<_> =
                parameter.split([',', ')']).next().unwrap_or("").split_whitespace().collect();
            let [".u64" | ".b64", .., name] = words[..] else {
                return Err(fault!("a parameter is not of 64 bits"));
            };
            let address = PARAMETERS_ADDRESS + 8 * self.signature.parameter_count as u64;
            self.symbols.insert(name.into(), address);
            self.signature.parameter_count += 1;
        }
        Ok(())
    }

    /// Such as `.shared .align 16 .b8 name[64]`, or `.global .align 8 .b8 name[2] = {1, 2}`.
    fn variable(&mut self, text: &str) -> Result<()> {
        let alignment = number(after(text, ".align")?)?.max(1) as usize;
        let (name, size) = after(text, ".b8")?.split_once('[').unwrap_or_default();
        let (size, signature) = (number(size.trim_end_matches(']'))? as usize, &mut self.signature);
        let address = if text.starts_with(".shared") {
            signature.shared_bytes = signature.shared_bytes.next_multiple_of(alignment) + size;
            (signature.shared_bytes - size) as u64
        } else {
            require!(text.starts_with(".global"), "`{text}` is in an unknown space");
            let start = signature.data.len().next_multiple_of(alignment);
            signature.data.resize(start, 0);
            for byte in text.split(['{', '}']).nth(1).into_iter().flat_map(|list| list.split(',')) {
                signature.data.push(number(byte)? as u8);
            }
            signature.data.resize(start + size, 0);
            DATA_ADDRESS + start as u64
        };
        self.symbols.insert(name.into(), address);
        Ok(())
    }

    /// The instructions of a body, whose labels and variables it notes.
    fn statements(&mut self, body: &str) -> Result<Vec<String>> {
        let mut instructions = Vec::new();
        for mut statement in body.split(';') {
            loop {
                statement =
                    statement.trim_start_matches(|c: char| c.is_whitespace() || "{}".contains(c));
                let Some((label, rest)) = statement.split_once(':') else { break };
                self.labels.insert(label.into(), instructions.len());
                statement = rest;
            }
            match statement.split_whitespace().next() {
                None | Some(".reg" | ".pragma") => {}
                Some(word) if word.starts_with('.') => self.variable(statement)?,
                _ => instructions.push(statement.split_whitespace().collect::<Vec<_>>().join(" ")),
            }
        }
        Ok(instructions)
    }

    /// The register that holds an operand.
    fn row(&mut self, operand: &str) -> Result<Row> {
        if let Some(&row) = self.rows.get(operand) {
            return Ok(row);
        }
        let float = operand.strip_prefix("0f").or(operand.strip_prefix("0d"));
        let stem = operand.trim_end_matches(|c: char| c.is_ascii_digit());
        let bits = match (float, stem) {
            (Some(digits), _) => u64::from_str_radix(digits, 16).ok(),
            (_, "%p" | "%rs" | "%r" | "%rd" | "tmp" | "_") => Some(UNWRITTEN),
            _ => {
                parse_integer(operand.trim_end_matches('U')).or(self.symbols.get(operand).copied())
            }
        };
        let row = self.registers.len();
        self.registers.extend([bits.ok_or_else(|| fault!("`{operand}` is unknown"))?; LANES]);
        self.rows.insert(operand.into(), row);
        Ok(row)
    }

    /// Those of `{a, b}`, or the one of `a`.
    fn rows(&mut self, operand: &str) -> Result<Vec<Row>> {
        operand.trim_matches(['{', '}']).split(',').map(|name| self.row(name.trim())).collect()
    }

    /// The base and the offset of `[base+offset]`.
    fn address(&mut self, operand: &str) -> Result<(Row, u64)> {
        let inner = operand.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let inner = inner.ok_or_else(|| fault!("`{operand}` is not an address"))?;
        let (base, offset) = inner.split_once('+').unwrap_or((inner, "0"));
        Ok((self.row(base)?, number(offset)?))
    }
}
