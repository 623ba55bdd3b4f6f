"""Spheres that melt into each other and the floor, drawn by marching rays, with structs. It saves ray_marcher.png."""

from typing import NamedTuple

import numpy as np

import lanewise as lw

SPHERE = np.dtype([("centre", np.float32, 3), ("radius", np.float32), ("colour", np.float32, 3)])
EYE, SUN, SKY, FLOOR = np.float32([(0, 1.5, -5), (0.48, 0.8, -0.36), (0.6, 0.75, 0.95), (0.8, 0.8, 0.75)])
BLEND, NEAR, FAR = 0.3, 0.001, 20.0


class Ray(NamedTuple):
    origin: object
    direction: object

    def at(self, t):
        return self.origin + t * self.direction


class Surface(NamedTuple):
    distance: float
    colour: object


@lw.func
def nearest(spheres, point):
    found = Surface(point.y, lw.vector(*FLOOR))
    for k in range(len(spheres)):
        gap = lw.norm(point - spheres[k].centre) - spheres[k].radius - found.distance
        share = lw.clamp(0.5 - 0.5 / BLEND * gap, 0, 1)
        distance = found.distance + share * (gap - BLEND * (1 - share))
        found = Surface(distance, found.colour + share * (spheres[k].colour - found.colour))
    return found


@lw.func
def march(spheres, ray):
    """How far the ray goes."""
    t = 0.0
    for _ in range(100):
        distance = nearest(spheres, ray.at(t)).distance
        if distance < NEAR or t > FAR:
            break
        t += distance
    return min(t, FAR)


@lw.kernel
def draw(spheres, image):
    column, row = lw.global_id(0), lw.global_id(1)
    height, width = lw.f32(image.shape[0]), lw.f32(image.shape[1])
    ray = Ray(lw.vector(*EYE), lw.normalize(lw.vector(column - width / 2, height / 3 - row, height)))
    t, colour = march(spheres, ray), lw.vector(*SKY)
    if t < FAR:
        point = ray.at(t)
        surface = nearest(spheres, point)
        slopes = [nearest(spheres, point + 0.01 * axis).distance - surface.distance for axis in lw.eye(3)]
        normal = lw.normalize(lw.vector(*slopes))
        is_lit = march(spheres, Ray(point + 0.02 * normal, lw.vector(*SUN))) == FAR
        light = 0.25 + (0.75 * max(lw.dot(normal, SUN), 0) if is_lit else 0)
        colour += (1 - (t / FAR) ** 2) * (light * surface.colour - colour)  # The distance is hazy.
    image[row, column] = colour


def scene(count, rng):
    spheres = np.empty(count, SPHERE)
    spheres["centre"] = rng.uniform((-2.5, 0.2, -1), (2.5, 1.6, 2), (count, 3))
    spheres["radius"], spheres["colour"] = rng.uniform(0.3, 0.7, count), rng.uniform(0.1, 1, (count, 3))
    return spheres


def main():
    import matplotlib.pyplot as plt

    image = np.empty((540, 960, 3), np.float32)
    draw(scene(12, np.random.default_rng(0)), image, grid=(960, 540))
    plt.imsave("ray_marcher.png", image)
    print("Saved ray_marcher.png.")


if __name__ == "__main__":
    main()
