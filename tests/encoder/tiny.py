"""Tiny random transformers, built on the spot."""

import numpy as np

from tests import synthetic

TOPICS, WIDTH = ("cars", "films", "games", "phones"), 32
SPANISH = ["malo", "regular", "bueno"]


def words_by_class():
    return [
        [SPANISH[rank], *(word for topic in ("shared", *TOPICS) for word in synthetic.vocabulary(5, topic, rank))]
        for rank in range(3)
    ]


def save_model(folder, kind="Bert", informed=True, labels=None, spread=0.02, more_words=()):
    """An informed model stands for a pretrained one: it knows which words mean the same, in any topic."""
    import tokenizers
    import torch
    import transformers

    filler = synthetic.vocabulary(20, "filler") + [w for t in TOPICS for w in synthetic.vocabulary(20, t, "filler")]
    words = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "the", *filler, *(w for some in words_by_class() for w in some)]
    ids = {word: place for place, word in enumerate(dict.fromkeys([*words, *more_words]))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))

    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 4, "num_attention_heads": 2, "max_position_embeddings": 40}
    sizes |= {"hidden_dim" if kind == "DistilBert" else "intermediate_size": 64}
    named = {"id2label": dict(enumerate(labels))} if labels else {}
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=len(ids), pad_token_id=1, initializer_range=spread, **sizes, **named
    )
    model = getattr(transformers, kind + ("ForSequenceClassification" if labels else "Model"))(config)
    with torch.no_grad():
        for name, values in model.named_parameters():
            if name.endswith("bias") or "LayerNorm" in name:
                values += spread * torch.randn_like(values)
        for rank, some in enumerate(words_by_class() if informed else ()):
            model.get_input_embeddings().weight[[ids[word] for word in some], rank] += 0.3
        if labels:
            _read_classes_off_the_first_token(model)
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def _read_classes_off_the_first_token(model):
    import torch

    attention = model.bert.encoder.layer[0].attention
    for layer in (attention.self.value, attention.output.dense, model.bert.pooler.dense):
        layer.weight.copy_(torch.eye(WIDTH))
    model.classifier.weight.copy_(torch.eye(WIDTH)[:3])


def posts(n_posts, topic, seed=0):
    """Each word says little, so a word model has much to gain."""
    return synthetic.posts(n_posts, topic, np.full(3, 1 / 3), seed, shared=0.4, own=0.55)
