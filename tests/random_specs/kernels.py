"""Random valid kernels: their sizes and their kind."""

from random import Random

from .expressions import TAME
from .gradients import Differentiable
from .identities import Identities
from .model import Kernel, Tensor
from .patterns import LONGEST, Patterns
from .products import Products

FLUSHING = {"metal", "et"}  # They have no f64 either.


def flushes(targets):
    return not FLUSHING.isdisjoint(targets)


def random_kernel(seed, targets=(), gradient=False, products=False, patterns=False):
    random = Random(seed)
    patterns = patterns or (seed % 5 == 2 and seed % 4 != 3 and not gradient and not products)
    products = (products or seed % 5 == 1) and not patterns
    sizes = ["N", "M", "K"][: 3 if products or patterns else random.choice([1, 2, 2, 3, 3])]
    limits = dict.fromkeys(sizes, 130)
    if patterns:
        limits["N"] = LONGEST
    elif random.random() < 0.2:
        limits[random.choice(sizes)] = 9000
    kernel = Kernel(
        f"k{seed}",
        random.random() < 0.35 and not products and not patterns,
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
    kernel.gradient = (gradient or seed % 4 == 3) and not patterns
    # Calls change the order in which slopes are added, and a strict kernel is compared exactly.
    kernel.has_calls = random.random() < 0.4 and not (kernel.strict and kernel.gradient)
    kernel.has_records = random.random() < 0.3
    kernel.share_of_ones = 0.25 if products else 0
    kernel.share_of_long = 0.7 if patterns else 0.4
    generator = Differentiable if kernel.gradient else Identities
    if products or patterns:
        generator = type("Generator", (Products if products else Patterns, generator), {})
    kernel.body = generator(random, kernel, dimensions).body()
    return kernel
