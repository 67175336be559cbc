//! Prints the least time that each kernel takes to compile for AVX-512, and writes its object
//! beside it. The files hold the text form, as those of `FERRULE_DUMP` do after their heading.
//!
//! ```text
//! cargo run --release -p ferrule-llvm --example compile_time -- FILE...
//! ```

use std::error::Error;
use std::time::{Duration, Instant};

use ferrule_kernel::Kernel;
use ferrule_llvm::{Effort, compile};
use ferrule_program::{Backend, ExecutableTarget, Format};

const RUNS: usize = 10;

fn main() -> Result<(), Box<dyn Error>> {
    let features = ["avx2", "fma", "f16c", "bmi2", "avx512f", "avx512vl", "avx512bw", "avx512dq"];
    let features = features.map(str::to_owned).into();
    let target = ExecutableTarget { backend: Backend::Llvm, format: Format::ElfX86_64, features };
    println!("instructions     quick      full");
    for path in std::env::args().skip(1) {
        let text = std::fs::read_to_string(&path)?;
        let kernel: Kernel = text[text.find("\n%0:").unwrap_or(0)..].parse()?;
        ferrule_kernel::verify(&kernel)?;
        let mut least = [Duration::MAX; 2];
        for (effort, least) in [Effort::Quick, Effort::Full].into_iter().zip(&mut least) {
            for _ in 0..RUNS {
                let start = Instant::now();
                compile(&kernel, &target, effort)?;
                *least = start.elapsed().min(*least);
            }
        }
        std::fs::write(format!("{path}.o"), compile(&kernel, &target, Effort::Full)?)?;
        println!("{:12} {:9.2?} {:9.2?}  {path}", kernel.instruction_count(), least[0], least[1]);
    }
    Ok(())
}
