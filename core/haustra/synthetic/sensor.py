"""What happens between the wall and the stored picture: bubbles, blur, noise and compression."""

import cv2
import numpy as np
from numpy.random import Generator

from haustra.arrays import F32, U8
from haustra.synthetic.look import Look, Sensor
from haustra.synthetic.noise import Stream, generator, log_uniform


def capture(planes: F32, look: Look) -> U8:
    """Turn (3, size, size) shaded RGB into a (size, size, 3) picture."""
    rng = generator(Stream.SENSOR, look.seed)
    sensor = look.sensor
    image = np.asarray(cv2.merge(list(planes)), np.float32)
    if look.bubbles:
        image = _with_bubbles(rng, image, look.bubbles)
    image = _focus(rng, image, sensor)
    grain = sensor.noise * rng.standard_normal(image.shape[:2], np.float32)
    image = image * (1 - sensor.haze) + cv2.merge([grain + sensor.haze] * 3)
    bgr = cv2.cvtColor((255 * image.clip(0, 1)).astype(np.uint8), cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, sensor.jpeg_quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB), np.uint8)


def _with_bubbles(rng: Generator, image: F32, count: int) -> F32:
    """A cluster of thin rings, each with a glint, as bright as the wall that they lie on."""
    size = len(image)
    film = np.zeros((size, size), np.uint8)
    middle, spread = rng.uniform(0.15, 0.85, 2), rng.uniform(0.04, 0.2)
    for _ in range(count):
        x, y = (int(v) for v in size * rng.normal(middle, spread))
        radius = round(size * log_uniform(rng, 0.006, 0.045))
        cv2.circle(film, (x, y), radius, (25,), cv2.FILLED, cv2.LINE_AA)
        cv2.circle(film, (x, y), radius, (80,), 1 + size // 400, cv2.LINE_AA)
        cv2.circle(film, (x + radius // 4, y - radius // 4), radius // 5, (255,), -1, cv2.LINE_AA)
    lit = np.minimum(1.5 * image[..., :1], 1)
    return np.asarray(image + (lit - image) * (film[..., None] / np.float32(255)), np.float32)


def _focus(rng: Generator, image: F32, sensor: Sensor) -> F32:
    size = len(image)
    # The least blur also smooths the steps of edges, which have one ray a pixel.
    soft = cv2.GaussianBlur(image, (0, 0), max(0.6, sensor.defocus * size))
    if sensor.motion:
        half = max(1, round(sensor.motion * size / 2))
        angle = rng.uniform(0, np.pi)
        dx, dy = round(half * np.cos(angle)), round(half * np.sin(angle))
        streak = np.zeros((2 * half + 1, 2 * half + 1), np.float32)
        cv2.line(streak, (half - dx, half - dy), (half + dx, half + dy), (1,))
        soft = cv2.filter2D(soft, -1, streak / streak.sum())
    if sensor.sharpening:
        wide = cv2.GaussianBlur(soft, (0, 0), max(1.0, size / 200))
        soft = cv2.addWeighted(soft, 1 + sensor.sharpening, wide, -sensor.sharpening, 0)
    return np.asarray(soft, np.float32)
