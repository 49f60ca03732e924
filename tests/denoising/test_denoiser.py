import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, conv_transpose2d

import lista
from lista.data import bundled
from lista.encoders import conv_lista
from lista.problem.filtering import largest_gain
from lista.training import crops

SIGMA = 25 / 255


def noisy(image, sigma=SIGMA, seed=0):
    return (image + sigma * np.random.default_rng(seed).standard_normal(image.shape)).astype("f")


def psnr(found, clean):
    return -10 * np.log10(np.mean((np.asarray(found) - clean) ** 2))


def shaken(channels=1, depth=3, n_filters=20):
    """A denoiser in which every weight matters."""
    denoiser, generator = lista.Denoiser((0.05, 0.2), channels, depth, n_filters), torch.Generator()
    for name, weight in denoiser.requires_grad_(False).named_parameters():
        size = 0.002 if name == "analysis" else 0.02
        weight += size * torch.randn(weight.shape, generator=generator.manual_seed(len(name)))
    return denoiser


@pytest.fixture(scope="module")
def photographs():
    return [file.read() for file in bundled.photographs()]


@pytest.fixture(scope="module")
def trained(photographs):
    return lista.train_denoiser(photographs[:1], depth=3, steps=150, batch_size=4)


@pytest.mark.parametrize("channels", [1, 3])
def test_untrained_it_is_ista(channels):
    images = torch.rand(2, channels, 18, 26, generator=torch.Generator().manual_seed(0))
    denoiser = lista.Denoiser(channels=channels, depth=4).requires_grad_(False)
    filters, x = denoiser.synthesis[0], images - 0.5
    step, codes = largest_gain(filters, 2) ** -2, torch.zeros(2, len(filters), 9, 13)
    for _ in range(4):
        residual = x - conv_transpose2d(codes, filters, None, 2, 3)
        codes = codes + step * conv2d(residual, filters, None, 2, 3)
        codes = torch.nn.functional.softshrink(codes, step * 0.6 * SIGMA)
    assert 0.05 < (codes != 0).float().mean() < 0.95
    expected = conv_transpose2d(codes, filters, None, 2, 3) + 0.5
    torch.testing.assert_close(denoiser(images, SIGMA), expected)


@pytest.mark.parametrize("shape", [(2, 1, 1, 1), (1, 1, 301, 75), (3, 3, 7, 22)])
def test_the_kernel_matches_its_reference(shape, allow_numba, threads):
    denoiser, images = shaken(shape[1]), torch.rand(shape)
    sigma, alone = torch.linspace(0.05, 0.2, shape[0]), denoiser(images, 0.1)
    threads(3)
    assert denoiser(images, 0.1).equal(alone)
    found = denoiser(images, sigma)
    allow_numba(False)
    torch.testing.assert_close(found, denoiser(images, sigma))


@pytest.mark.parametrize("channels", [1, 3])
def test_the_kernels_gradients_match_autograd(channels, threads):
    threads(2)
    torch.manual_seed(0)
    given = shaken(channels).weights(torch.tensor([0.05, 0.1, 0.2]))
    weights = conv_lista.ConvWeights(*(weight.clone().requires_grad_() for weight in given))
    x = torch.randn(3, channels, 37, 22)
    clean = x + 0.3 * torch.randn_like(x)
    found = conv_lista.log_errors(x, clean, weights, 0.1, {})
    expected = ((conv_lista.unroll(x, weights) - clean).square().mean((1, 2, 3)) / 0.1).log1p()
    torch.testing.assert_close(found, expected, rtol=0.005, atol=0)
    gradients = (torch.autograd.grad(3 * losses.mean(), weights) for losses in (found, expected))
    for ours, plain in zip(*gradients, strict=True):
        assert ours.dist(plain) < 0.05 * plain.norm()


@pytest.mark.parametrize("tile", [9, 32])
def test_tiles_leave_no_seams(tile):
    denoiser, images = shaken(depth=2).double(), torch.rand(2, 1, 45, 99, dtype=torch.float64)
    torch.testing.assert_close(denoiser(images, tile=tile), denoiser(images), rtol=0, atol=1e-12)


def test_training_beats_its_start_on_another_photograph(trained, photographs):
    clean = photographs[1][100:300, 200:400]
    start = lista.train_denoiser(photographs[:1], depth=3, steps=0)
    assert psnr(trained(noisy(clean)), clean) > max(25.5, psnr(start(noisy(clean)), clean) + 2)
    assert trained.history[-1]["validation_loss"] < trained.history[0]["validation_loss"]
    assert psnr(trained(clean), clean) > 45
    assert trained(clean, 0).numpy().tolist() == clean.tolist()


def test_a_seed_repeats_training(photographs):
    def weights(seed):
        return lista.train_denoiser(photographs, depth=2, steps=30, batch_size=2, seed=seed).gates

    assert weights(1).equal(weights(1)) and not weights(1).equal(weights(2))


@pytest.mark.parametrize("sigma", [5 / 255, 15 / 255, 50 / 255])
def test_the_noise_level_is_estimated(sigma, photographs):
    image = noisy(photographs[0], sigma).clip(0, 1)  # its sky is nearly white
    image[:100] = 0.3  # a border has no noise
    assert lista.Denoiser((0.01, 0.3)).noise_level(image) == pytest.approx(sigma, rel=0.1)


def test_a_drawing_without_noise_is_left_alone(trained):
    drawing = np.ones((99, 99), np.float32)
    drawing[::9], drawing[:, ::13] = 0, 0.2
    assert (trained(drawing).numpy() == drawing).all()
    assert trained.noise_level(noisy(drawing).clip(0, 1)) > SIGMA / 2


def test_a_model_for_one_level_takes_only_a_close_estimate_for_it(trained):
    flat = np.full((99, 99), 0.5)
    assert trained.noise_level(noisy(flat, 1.05 * SIGMA)) == pytest.approx(SIGMA)
    assert trained.noise_level(noisy(flat, 0.02)) == pytest.approx(0.02, rel=0.1)


def test_a_grey_model_uses_what_colours_share(trained, photographs):
    clean = photographs[1][100:200, 200:300, None] * [1.0, 0.8, 0.6]
    image = noisy(clean)
    apart = np.stack([trained(image[..., channel]) for channel in range(3)], 2)
    assert psnr(trained(image), clean) > psnr(apart, clean) + 0.2


def test_mixed_images_of_any_size_give_a_colour_model_that_takes_grey(photographs):
    colour = (255 * photographs[0][..., None] * [1.0, 0.8, 0.6]).astype(np.uint8)
    images = iter([colour, torch.rand(3, 5, 9), photographs[0][:1, :1]])
    denoiser = lista.train_denoiser(images, (0.05, 0.15), depth=2, steps=60, batch_size=4)
    clean = photographs[1][100:200, 200:300]
    assert denoiser.channels == 3 and psnr(denoiser(noisy(clean)), clean) > 25


@pytest.mark.parametrize("shape", [(5, 9), (9, 5, 3), (3, 9, 12), (2, 4, 9, 9), (0, 1, 9, 9)])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_shape_and_type_are_kept(shape, dtype):
    found = shaken()(torch.rand(shape).to(dtype))
    assert (found.shape, found.dtype) == (shape, dtype) and found.isfinite().all()


def test_gradients_reach_the_input_and_thawed_weights():
    denoiser = shaken(depth=2, n_filters=4).double()
    image = torch.rand(5, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(lambda x: denoiser(x, 0.1), image.requires_grad_())
    denoiser.float().requires_grad_()(torch.rand(60, 60), 0.07, tile=20).sum().backward()
    assert all(weight.grad.any() for weight in denoiser.parameters())


def test_the_file_and_the_state_keep_everything(here):
    denoiser, image = shaken(3), torch.rand(20, 20, 3)
    denoiser.centre.fill_(0.2)
    denoiser.save("model.safetensors")
    assert lista.load_denoiser("model.safetensors")(image).equal(denoiser(image))
    other = lista.Denoiser(0.3, 3, 3, 20).requires_grad_(False)
    other.load_state_dict(denoiser.state_dict())
    assert other(image).equal(denoiser(image))
    with pytest.raises(lista.InputError, match="kind denoiser"):
        lista.load_encoder("model.safetensors")


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "given"), [(1, False), (3, True)])
def test_an_onnx_graph_takes_any_size(channels, given, here):
    runtime, denoiser = pytest.importorskip("onnxruntime"), shaken(depth=2).eval()
    inputs = (torch.rand(2, channels, 32, 48), torch.tensor([0.1, 0.2]))[: 1 + given]
    free = torch.export.Dim.DYNAMIC
    shapes = ({0: free, 2: free, 3: free}, {0: free})[: 1 + given]
    torch.onnx.export(denoiser, inputs, "model.onnx", dynamic_shapes=shapes)
    session = runtime.InferenceSession("model.onnx")
    inputs = (torch.rand(3, channels, 41, 19), torch.tensor([0.1, 0.2, 0.05]))[: 1 + given]
    named = {one.name: x.numpy() for one, x in zip(session.get_inputs(), inputs, strict=True)}
    np.testing.assert_allclose(session.run(None, named)[0], denoiser(*inputs), atol=1e-5)


def test_the_pool_is_bounded_and_holds_whole_images_out(monkeypatch):
    monkeypatch.setattr(crops, "POOL_PIXELS", 200_000)
    pool = crops.gather([np.full((300, 500), n / 20, np.float32) for n in range(12)], 0)
    assert 100_000 < pool.training.n_pixels + pool.validation.n_pixels <= 200_000
    training, validation = ({float(piece.max()) for piece in part.pieces} for part in pool)
    assert (len(training), len(validation)) == (11, 1) and not training & validation


def test_with_few_images_a_strip_is_held_out():
    pool = crops.gather([np.tile(np.linspace(0, 1, 200), (50, 1))], 0)
    assert pool.training.pieces[0].max() < pool.validation.pieces[0].min()


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "empty"),
        ("folder", {}, "list of arrays"),
        (np.zeros((50, 50, 3)), {}, "in a list"),
        ([np.zeros((9, 9)), np.full((9, 9), 200.0)], {}, r"images\[1\] must run from 0 to 1"),
        ([np.full((9, 9), np.nan)], {}, "NaN"),
        ([np.zeros((9, 9, 4))], {}, "1 or 3 channels"),
        ([np.zeros((0, 9))], {}, "no pixels"),
        ([np.zeros((9, 9))], {"sigma": 25}, "pass 25/255"),
        ([np.zeros((9, 9))], {"sigma": (0.2, 0.1)}, "lowest, highest"),
        ([np.zeros((9, 9))], {"depth": 0}, "depth"),
    ],
)
def test_bad_training_input_is_refused(images, options, message):
    with pytest.raises(lista.InputError, match=message):
        lista.train_denoiser(images, **options)


@pytest.mark.parametrize(
    ("image", "sigma", "message"),
    [
        (np.full((9, 9), np.inf), None, "infinity"),
        (np.zeros((9, 9), int), None, "uint8"),
        (np.zeros((2, 9, 9, 3)), None, "shape"),
        (np.zeros((9, 9)), 25, "pass 25/255"),
        (np.zeros((9, 9)), -0.1, "not negative"),
        (np.zeros((2, 1, 9, 9)), [0.1] * 3, "one for each"),
    ],
)
def test_bad_input_is_refused(image, sigma, message):
    with pytest.raises(lista.InputError, match=message):
        shaken()(image, sigma)


@pytest.mark.cuda
def test_on_a_card(photographs):
    images = [torch.tensor(photographs[0][:60, :99], device="cuda")]
    denoiser = lista.train_denoiser(images, depth=2, n_filters=8, steps=5, batch_size=2)
    assert denoiser.gates.is_cuda and denoiser.gates.any()
    image = torch.rand(2, 3, 20, 70)
    for sigma in None, 0.1:
        found = denoiser(image.cuda(), sigma, tile=20)
        expected = copy.deepcopy(denoiser).cpu()(image, sigma)
        assert found.is_cuda and torch.allclose(found.cpu(), expected, atol=2e-3)
