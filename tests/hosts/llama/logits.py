"""Runs generated models through llama-perplexity, with and without the plug-in."""

import functools
import json
import re
import time
import urllib.request

import models

ARCHITECTURES = {
    "dense": models.Architecture(),
    "tied": models.Architecture(tied=True),
    "experts": models.Architecture(experts=5),
}
CONTEXT = 64
CHUNKS = 4
# Seven matrices a layer and the output. Experts add a router, in F32.
PRODUCTS = 7 * 2 + 1
PRODUCTS_OF = {"dense": PRODUCTS, "tied": PRODUCTS, "experts": PRODUCTS + 2}
# Mean Kullback-Leibler divergences. Rounded activations now and then pick another expert.
ROUNDED = {"dense": 1e-3, "tied": 1e-3, "experts": 2e-2}
EXACT = 1e-5


class Bench:
    def __init__(self, run, launcher, host, folder):
        self.run, self.launcher, self.host, self.folder = run, launcher, host, folder
        self.text = folder / "text"
        self.text.write_text(" ".join(str(number**3) for number in range(60)))
        self.model = functools.cache(self._model)
        self.logits = functools.cache(self._logits)
        self.runs = 0  # by compare(), which may need several

    def _model(self, kind, *recipes):
        """The model in F32, converted by each recipe in turn."""
        path = self.folder / f"{'-'.join((kind, *recipes))}.gguf"
        if recipes:
            source = self.model(kind, *recipes[:-1])
            self.run(self.host / "llama-quantize", "--allow-requantize", source, path, recipes[-1])
        else:
            models.write_model(path, ARCHITECTURES[kind])
        return path

    def command(self, model, logits, *options):
        fixed = f"-c {CONTEXT} -b {CONTEXT} --chunks {CHUNKS} -t 2 --no-warmup"
        fixed += " -fa off -ctk f32 -ctv f32"
        program = self.host / "llama-perplexity"
        return [program, "-m", model, "--kl-divergence-base", logits, *fixed.split(), *options]

    def _logits(self, model, *options):
        path = self.folder / f"{abs(hash((model, options)))}.logits"
        self.run(*self.command(model, path, "-f", self.text, *options))
        return path

    def compare(self, model, logits, *options, **variables):
        """The divergence from `logits` under the plug-in, and the plug-in's lines."""
        command = self.command(model, logits, "--kl-divergence", *options)
        # llama.cpp logs on a thread, and on a busy machine may exit before the last lines.
        for _ in range(25):
            result = self.run(self.launcher, *command, **{"QUANTJIT_VERBOSE": 1} | variables)
            self.runs += 1
            if mean := re.search(r"Mean +KLD: +(\S+)", result.stdout + result.stderr):
                break
        divergence = float(mean[1])
        return abs(divergence), "\n".join(re.findall(r"quantjit: .*", result.stderr))


def served(said):
    return int(re.findall(r"quantjit: served (\d+) matmuls", said)[-1])


def complete(port, prompt="abc"):
    settings = {"prompt": prompt, "n_predict": 8, "temperature": 0, "return_tokens": True}
    # Random weights give bytes that are no text.
    settings["grammar"] = "root ::= [a-z]{8}"
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/completion", json.dumps(settings).encode()
    )
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)["tokens"]
    except urllib.error.HTTPError as error:
        if error.code != 503:  # it is still loading
            raise


def wait_for(condition):
    """Its first true result."""
    for _ in range(1200):
        if result := condition():
            return result
        time.sleep(0.05)
    raise TimeoutError("the server did not get there in a minute")
