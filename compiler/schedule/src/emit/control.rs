//! Loops and branches inside a kernel.

use ferrule_kernel::{Binary, Builder, Predicate, Scalar, Value};
use itertools::Itertools;

use crate::nest::Nest;
use crate::task::{Block, Buffer, Task, Use};

pub trait TaskEmitter: Sized {
    fn b(&mut self) -> &mut Builder;

    /// How often the code being written runs.
    fn runs(&mut self) -> &mut f64;

    fn write_nest(&mut self, nest: &Nest);

    /// The one element of a buffer.
    fn read_scalar(&mut self, buffer: Buffer, scalar: Scalar) -> Value;

    /// Makes all that is written so far take effect, where control flow parts or meets.
    fn synchronize(&mut self) {}

    /// Whether a buffer is held in a register, which loops and branches must then carry.
    fn is_register(&self, _: Buffer) -> bool {
        false
    }

    /// The values of some registers.
    fn values(&mut self, _: &[Buffer]) -> Vec<Value> {
        Vec::new()
    }

    fn assign(&mut self, _: &[Buffer], _: &[Value]) {}

    fn block(&mut self, block: &Block) {
        for task in &block.tasks {
            *self.runs() *= task.trips().max(1.0);
            match task {
                Task::Nest(nest) => self.write_nest(nest),
                Task::Repeat { count, body } => self.repeat(task, *count, body),
                Task::While { condition, predicate, body } => self.carrying(task, |this| {
                    this.block(condition);
                    let again = this.read_scalar(*predicate, Scalar::I8);
                    let zero = this.b().integer(Scalar::I8.lanes(1), 0);
                    let again = this.b().compare(Predicate::Ne, again, zero);
                    this.branch(task, again, |this| this.block(body), |_| {});
                    again
                }),
                Task::Case { index, branches } => {
                    let index = self.read_scalar(*index, Scalar::I32);
                    self.cases(task, index, 0, branches);
                }
                _ => unreachable!("a kernel holds {task:?}"),
            }
            *self.runs() /= task.trips().max(1.0);
        }
    }

    /// The registers that a task writes, and their values; zero stands in for one that has none yet.
    fn written_registers(&mut self, task: &Task) -> (Vec<Buffer>, Vec<Value>) {
        let mut written = Vec::new();
        task.for_each_use(&mut |buffer, kind| {
            written.extend((kind == Use::Write && self.is_register(buffer)).then_some(buffer))
        });
        let written = written.into_iter().unique().collect_vec();
        let values = self.values(&written);
        (written, values)
    }

    /// A loop whose `body` gives whether to run again.
    fn carrying(&mut self, task: &Task, body: impl FnOnce(&mut Self) -> Value) {
        self.counting(task, &[], |this, _| (body(this), Vec::new()));
    }

    /// A loop that also carries `counters`, whose `body` gives whether to run again and their next values.
    fn counting(
        &mut self,
        task: &Task,
        counters: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> (Value, Vec<Value>),
    ) {
        let (written, initial) = self.written_registers(task);
        self.synchronize();
        let carried = self.b().begin_loop(&[&initial, counters].concat());
        self.assign(&written, &carried);
        let (again, next) = body(self, &carried[written.len()..]);
        self.synchronize();
        let next = [self.values(&written), next].concat();
        let results = self.b().end_loop(again, &next);
        self.assign(&written, &results);
    }

    fn repeat(&mut self, task: &Task, count: u64, body: &Block) {
        let count = self.b().index(count as i64);
        self.counting(task, &[count], |this, left| {
            this.block(body);
            let (left, zero) =
                (this.b().binary_integer(Binary::Sub, left[0], 1), this.b().index(0));
            (this.b().compare(Predicate::Ne, left, zero), vec![left])
        });
    }

    fn branch(
        &mut self,
        task: &Task,
        condition: Value,
        first: impl FnOnce(&mut Self),
        second: impl FnOnce(&mut Self),
    ) {
        let (written, before) = self.written_registers(task);
        self.synchronize();
        self.b().begin_if(condition);
        first(self);
        self.synchronize();
        let results = self.values(&written);
        self.b().begin_else(&results);
        self.assign(&written, &before);
        second(self);
        self.synchronize();
        let results = self.values(&written);
        let results = self.b().end_if(&results);
        self.assign(&written, &results);
    }

    fn cases(&mut self, task: &Task, index: Value, number: i64, branches: &[Block]) {
        let [first, rest @ ..] = branches else { return };
        if rest.is_empty() {
            return self.block(first);
        }
        let wanted = self.b().integer(Scalar::I32.lanes(1), number);
        let is_first = self.b().compare(Predicate::Eq, index, wanted);
        self.branch(
            task,
            is_first,
            |this| this.block(first),
            |this| this.cases(task, index, number + 1, rest),
        );
    }
}
