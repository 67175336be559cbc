"""PyTorch/XLA on Ferrule, against PyTorch's own CPU backend.

It runs twice: with HLO, and with XLA_STABLEHLO_COMPILE=1.
"""

import copy

import pytest
import torch
import torch_xla
import torch_xla.core.xla_model as xm
from torch import nn
from torch.nn import functional
from torch_xla.debug import metrics

torch.manual_seed(0)
X, Y = torch.randn(2, 6, 6)
INDICES = torch.tensor([3, 0, 3, 5, 1, 0])


def image(x):
    return x.reshape(1, 2, 6, 3)


def definite(x):
    return x @ x.T + torch.eye(6, device=x.device)


OPERATIONS = {
    "arithmetic": lambda x, y, i: (x * y - x / y, x**2 % 3, i // 2, -i % 4),
    "functions": lambda x, y, i: [
        getattr(x.tanh() / 2, name)()
        for name in [
            "acos",
            "asin",
            "atanh",
            "asinh",
            "sinh",
            "cosh",
            "tan",
            "erf",
            "erfinv",
        ]
    ],
    "casts": lambda x, y, i: [
        (x.abs() * 9).to(t)
        for t in (torch.bool, torch.uint8, torch.bfloat16, torch.double)
    ],
    "reductions": lambda x, y, i: (
        x.mean(0),
        x.argmax(1),
        y.var(),
        x.logsumexp(1),
        x.cumsum(1),
    ),
    "shapes": lambda x, y, i: (
        x[1::2].T.repeat(2, 1),
        torch.cat([x, y]).flip(0),
        x.tril(),
    ),
    "empty": lambda x, y, i: (x[:0] + 1, x[:0].sum(0)),
    "indexing": lambda x, y, i: (x[i], x.index_add(0, i, y), x.gather(1, i[:, None])),
    "sorting": lambda x, y, i: (*x.sort(), *y.topk(2), *y.topk(3, 0, largest=False)),
    "losses": lambda x, y, i: (
        functional.cross_entropy(x, i),
        functional.smooth_l1_loss(x, y),
    ),
    "convolution": lambda x, y, i: (
        functional.conv2d(image(x), y.reshape(3, 2, 3, 2), stride=2, padding=1),
        functional.conv_transpose2d(image(x), y.reshape(2, 3, 3, 2), stride=2),
    ),
    "pools": lambda x, y, i: (
        functional.max_pool2d(image(x), 2, 1),
        functional.avg_pool2d(image(y), 2),
    ),
    "resize": lambda x, y, i: functional.interpolate(
        image(x), scale_factor=2, mode="bilinear"
    ),
    "linear algebra": lambda x, y, i: (
        definite(x).cholesky(),
        definite(y).inverse(),
        x.svd().S,
    ),
}


def leaves(results):
    return [results] if isinstance(results, torch.Tensor) else list(results)


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(name):
    expected = leaves(OPERATIONS[name](X, Y, INDICES))
    metrics.clear_all()
    actual = leaves(OPERATIONS[name](*(x.to("xla") for x in (X, Y, INDICES))))
    torch.testing.assert_close(
        [x.cpu() for x in actual], expected, rtol=1e-4, atol=1e-4
    )
    assert metrics.metric_data("ExecuteTime")


def test_the_devices_are_ferrule_s():
    assert torch_xla.real_devices() == ["FERRULE_CPU:0", "FERRULE_CPU:1"]


def test_a_second_device_computes():
    x = X.to("xla:1") * 2
    assert torch.equal((x.to("xla:0") + 1).cpu(), X * 2 + 1)


def test_an_update_in_place_leaves_copies_alone():
    x = X.to("xla")
    copied = x.clone()
    for _ in range(3):
        x += 1
        torch_xla.sync()
    assert torch.equal(copied.cpu(), X) and torch.equal(x.cpu(), X + 1 + 1 + 1)


def test_arguments_past_the_count_at_which_they_are_tupled():
    parts = [torch.full((2,), float(n)).to("xla") for n in range(3300)]
    assert torch.stack(parts).cpu()[:, 1].tolist() == list(range(3300))


def test_random_numbers():
    first, second = (torch.randn(4000, device="xla").cpu() for _ in range(2))
    assert abs(first.std() - 1) < 0.1 and abs((first * second).mean()) < 0.1


def test_memory_is_reported():
    x = torch.ones(1 << 20).to("xla") + 1
    torch_xla.sync(wait=True)
    assert xm.get_memory_info(x.device)["bytes_used"] >= 4 << 20


def test_a_transformer_has_the_same_gradients():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, activation="gelu")
    model = nn.Sequential(nn.Embedding(6, 8), layer, nn.Linear(8, 6))
    gradients = []
    for device in "xla", "cpu":
        placed, tokens = copy.deepcopy(model).to(device), INDICES.to(device)
        functional.cross_entropy(placed(tokens), tokens).backward()
        torch_xla.sync()
        gradients.append([p.grad.cpu() for p in placed.parameters()])
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_torch_compile():
    function = torch.compile(lambda x, y: (x @ y).relu().sum(0), backend="openxla")
    torch.testing.assert_close(
        function(X.to("xla"), Y.to("xla")).cpu(), (X @ Y).relu().sum(0)
    )


def test_example(run_python, examples):
    first = run_python(examples / "train_torch.py").split()
    assert first[0] == "FERRULE_CPU:0" and float(first[5]) < 0.8 * float(first[2])
