"""Random valid kernels: their sizes and their kind."""

from random import Random

from .expressions import TAME
from .gradients import Differentiable
from .identities import Identities
from .model import Kernel, Tensor
from .products import Products

FLUSHING = {"metal", "et"}  # They have no f64 either.


def flushes(targets):
    return not FLUSHING.isdisjoint(targets)


def random_kernel(seed, targets=(), gradient=False, products=False):
    random = Random(seed)
    products = products or seed % 5 == 1
    sizes = ["N", "M", "K"][: 3 if products else random.choice([1, 2, 2, 3, 3])]
    limits = dict.fromkeys(sizes, 130)
    if random.random() < 0.2:
        limits[random.choice(sizes)] = 9000
    kernel = Kernel(
        f"k{seed}",
        random.random() < 0.35 and not products,
        limits,
        {"cuda", *FLUSHING}.isdisjoint(targets),
        flushes(targets),
    )
    dimensions = sizes * 3
    if random.random() < 0.3:
        dimensions.insert(random.randrange(4), str(random.choice([1, 2, 3, 4, 8, 16, 17, 32])))
    if random.random() < 0.1:
        dimensions.append(random.choice("24"))  # last, as in pairs of a real and an imaginary part
    if random.random() < 0.15:
        dimensions.append(random.choice(["{} + 1", "2 * {}"]).format(random.choice(sizes)))
    if random.random() < 0.25:
        size = random.choice(sizes)
        kernel.specialized[size] = random.sample([1, 3, 4, 8, 16, 20, 32, 64, 128], random.choice([1, 1, 2]))
        kernel.directives += (f"specialize {size} = {', '.join(map(str, kernel.specialized[size]))}",)
    if random.random() < 0.08:
        kernel.directives += (f"require {random.choice(sizes)} {random.choice(['> 0', '% 2 == 0', '<= 64'])}",)
        kernel.may_refuse = True
    kernel.wide = random.random() < 0.15 and not flushes(targets)
    if kernel.wide and random.random() < 0.3:
        kernel.directives += ("numerics f64",)
    elif kernel.wide:
        kernel.tensors.append(Tensor("wide", "in", "f64", (), TAME))
    kernel.gradient = gradient or seed % 4 == 3
    # Calls change the order in which slopes are added, and a strict kernel is compared exactly.
    kernel.has_calls = random.random() < 0.4 and not (kernel.strict and kernel.gradient)
    kernel.has_records = random.random() < 0.3
    kernel.share_of_ones = 0.25 if products else 0
    generator = Differentiable if kernel.gradient else Identities
    if products:
        generator = type("Generator", (Products, generator), {})
    kernel.body = generator(random, kernel, dimensions).body()
    return kernel
