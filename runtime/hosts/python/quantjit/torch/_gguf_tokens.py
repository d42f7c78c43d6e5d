"""The tokens of a GGUF model at which llama.cpp stops, and those that it never samples."""

from .._model import Model

_PREFIX = "tokenizer.ggml."
# By the tokenizer's model, for a file that names none.
_DEFAULT_EOS = {"llama": 2, "gpt2": 11, "hybriddna": 11, "whitespace": 11, "t5": 1}
_DEFAULT_EOS |= {"plamo2": 2, "plamo3": 2}
# The roles that end a text, with the spellings that stand for one that the file does not name.
_ROLES = {
    "eos": (),
    "eot": (),
    "eom": (),
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>", "<|plamo:file_separator|>"),
}
_ENDINGS = (
    *("</s>", "<eos>", "[EOS]", "<EOT>", "_<EOT>", "[EOT]", "[e~[", "<turn|>", "<|end|>"),
    *("<|eot|>", "<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|ifm|im_end|>", "<end_of_turn>"),
    *("<|endoftext|>", "<|end_of_text|>", "<｜end▁of▁sentence｜>", "<end_of_utterance>"),
    *("<|return|>", "<|call|>", "<|calls|>", "<|flush|>", "<|tool_response>"),
)
_ENDINGS_BY_PRETOKENIZER = {"flint": ("<|user|>", "<|observation|>")}


def _is_token(file: Model, number: object) -> bool:
    return isinstance(number, int) and 0 <= number < file._tensors["token_embd.weight"].outputs


def stop_tokens(file: Model) -> list[int]:
    """The end of a sequence comes first, since transformers also pads with it."""
    keys = file.metadata
    ids = {text: number for number, text in enumerate(keys.get(f"{_PREFIX}tokens", ()))}
    defaults = {"eos": _DEFAULT_EOS.get(keys.get(f"{_PREFIX}model", ""))}
    stops = []
    for role, spellings in _ROLES.items():
        choices = (
            keys.get(f"{_PREFIX}{role}_token_id"),
            defaults.get(role),
            *map(ids.get, spellings),
        )
        stops += [number for number in choices if _is_token(file, number)][:1]
    endings = _ENDINGS + _ENDINGS_BY_PRETOKENIZER.get(keys.get(f"{_PREFIX}pre", ""), ())
    stops += [ids[text] for text in endings if text in ids]

    def stops_at(*texts: str) -> bool:
        return any(ids.get(text) in stops for text in texts)

    # In some vocabularies these two are ordinary tokens.
    ordinary = []
    if stops_at("<|call|>", "<|calls|>") and stops_at("<|return|>", "<|flush|>"):
        ordinary.append(ids.get("<|end|>"))
    if stops_at("<|tool_response>", "<|plamo:eos|>") or '<rfl:parameter name="' in ids:
        ordinary.append(ids.get("</s>"))
    return [
        number for number in dict.fromkeys(stops) if number is not None and number not in ordinary
    ]


def suppressed_tokens(file: Model) -> list[int]:
    numbers = file.metadata.get(f"{_PREFIX}suppress_tokens", ())
    return [number for number in numbers if _is_token(file, number)]
