"""A small network with its weights as an object file, and a C program that runs it without Python. It needs gcc."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import lanewise as lw

BATCH, FEATURES, CLASSES = 4, 16, 3
PROGRAM = f"""
#include <stdio.h>
#include "classify.h"

int main(void) {{
    float x[{BATCH * FEATURES}], chances[{BATCH * CLASSES}];
    for (int k = 0; k < {BATCH * FEATURES}; k++) x[k] = k % 7 - 3;
    int status = classify(x, 2.0, chances);
    if (status != LANEWISE_OK) {{
        fprintf(stderr, "%s\\n", lanewise_message(status));
        return 1;
    }}
    for (int k = 0; k < {BATCH * CLASSES}; k++) printf("%.9g\\n", chances[k]);
}}
"""


class Network:
    def __init__(self):
        rng = np.random.default_rng(0)
        self.first = rng.standard_normal((FEATURES, 32), np.float32) / 4
        self.second = rng.standard_normal((32, CLASSES), np.float32) / 4

    @lw.fuse
    def classify(self, x, temperature):
        return lw.ops.softmax(np.maximum(x @ self.first, 0) @ self.second / temperature)


def main():
    network, x = Network(), (np.arange(BATCH * FEATURES, dtype=np.float32) % 7 - 3).reshape(BATCH, FEATURES)
    with tempfile.TemporaryDirectory() as folder:
        made = lw.export(network.classify, x, 1.0, path=folder)
        source, program = Path(folder, "main.c"), Path(folder, "classify")
        source.write_text(PROGRAM)
        subprocess.run(["gcc", source, made.object, "-lm", "-pthread", "-o", program], check=True)
        chances = np.array(subprocess.check_output([program]).split(), np.float32).reshape(BATCH, CLASSES)
    np.testing.assert_array_equal(chances, network.classify(x, 2.0))
    print(f"The C program gives the same bits as Python, and picks the classes {chances.argmax(axis=1).tolist()}.")


if __name__ == "__main__":
    main()
