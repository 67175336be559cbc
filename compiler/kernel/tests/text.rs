//! The text form and the verifier.

use ferrule_kernel::{Kernel, verify};

#[test]
fn printed_kernels_parse_back() {
    for text in [include_str!("kernels/control_flow.kernel"), include_str!("kernels/lanes.kernel")]
    {
        let kernel: Kernel = text.parse().unwrap();
        verify(&kernel).unwrap();
        assert_eq!(kernel.to_string().parse::<Kernel>().unwrap(), kernel);
    }
}

#[test]
fn constants_keep_their_bits() {
    let text = "%0:f32 = constant -0.0\n%1:f64x2 = constant 0x7ff8000000000001\n\
                %2:i8 = constant -128\n%3:f32 = constant 1e-45\n%4:f64 = constant -inf\n";
    assert_eq!(text.parse::<Kernel>().unwrap().to_string(), text);
}

#[test]
fn parse_errors_name_their_line() {
    for (text, error) in [
        ("%a:i64 = workgroup\n%b:i64 = add %a %c", "line 2: %c is not defined"),
        ("%a:i64 = workgroup\n%a:i64 = workgroup", "line 2: %a is defined twice"),
        ("%a:i7 = workgroup", "line 1: `i7` is not a type"),
        ("%a:i64 = frobnicate", "line 1: there is no instruction `frobnicate` of this form"),
        ("%a:i64 =", "line 1: there is no instruction `` of this form"),
        ("loop {\n", "line 1: a block is not closed"),
        ("\n}", "line 2: no block is open"),
    ] {
        assert_eq!(text.parse::<Kernel>().unwrap_err().to_string(), error);
    }
}

#[test]
fn the_verifier_names_the_faulty_instruction() {
    let start = "%p:pointer = scratch\n%c:bool = constant 1\n%x:f32x4 = load %p\n";
    for (rest, error) in [
        ("%y:f32x3 = load %p", "3 (load): there is no type f32x3"),
        ("%y:f32x4 = and %x %x", "3 (binary): its types do not fit: (f32x4, f32x4) to (f32x4)"),
        ("%y:f32x4 = load %p %c", "3 (load): its types do not fit: (pointer, bool) to (f32x4)"),
        ("store %p %c", "3 (store): its types do not fit: (pointer, bool) to ()"),
        ("%y:i64x4 = cast bits %x", "3 (cast): its types do not fit"),
        ("%y:f32 = shuffle 8 %x %x", "3 (shuffle): its types do not fit"),
        ("%y:f32x4 = loop %x { %a:f32x4\n} %a", "3 (loop): its types do not fit"),
        ("if %c {\n%y:f32x4 = neg %x\n} {\n}\nstore %p %y", "5 (store): %3 is not in scope"),
    ] {
        let message = verify(&format!("{start}{rest}").parse().unwrap()).unwrap_err().to_string();
        assert!(message.starts_with(&format!("instruction {error}")), "{message}");
    }
}
