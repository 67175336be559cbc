"""Writes axpy.mlirbc, the program that client.c runs."""

from pathlib import Path

from jaxlib.mlir.dialects import stablehlo

PROGRAM = """
func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %two = stablehlo.constant dense<2.0> : tensor<4xf32>
  %scaled = stablehlo.multiply %two, %x : tensor<4xf32>
  %sum = stablehlo.add %scaled, %y : tensor<4xf32>
  return %sum : tensor<4xf32>
}
"""

code = stablehlo.serialize_portable_artifact_str(PROGRAM, "1.0.0")
Path(__file__).with_suffix(".mlirbc").write_bytes(code)
