"""Small whole training programs, which know nothing of this package. Each records its losses and weights.

Usage: programs.py FOLDER NAME ...
"""

import hashlib
import json
import os
import random
import sys
from pathlib import Path

import datasets
import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

sys.path.append(str(Path(__file__).parents[1] / "vision"))

WORDS = ["[PAD]", "[MASK]", "[EOS]", *(f"w{n}" for n in range(40))]
SMALL = {"vocab_size": len(WORDS), "pad_token_id": 0}
LAYERS = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, **SMALL}
OPTIONS = {
    "per_device_train_batch_size": 4,
    "num_train_epochs": 2,
    "learning_rate": 0.01,
    "logging_steps": 1,
    "eval_strategy": "epoch",
    "save_strategy": "no",
    "report_to": [],
    "use_cpu": True,
    "bf16": False,
    "disable_tqdm": True,
    "ddp_backend": "gloo" if "RANK" in os.environ else None,
}


def tokenizer():
    words = Tokenizer(models.WordLevel({word: code for code, word in enumerate(WORDS)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    names = {"pad_token": "[PAD]", "mask_token": "[MASK]", "eos_token": "[EOS]"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, **names)


def sentence():
    return " " + " ".join(random.choices(WORDS[3:], k=random.randint(2, 14))) + " "


def tokenized(**labels):
    rows = [{"text": sentence(), **{name: make() for name, make in labels.items()}} for _ in range(26)]
    return datasets.Dataset.from_list(rows).map(lambda batch: tokenizer()(batch["text"]), batched=True)


def trained(trainer):
    trainer.train()
    losses = [each[key] for each in trainer.state.log_history for key in ("loss", "eval_loss") if key in each]
    return losses, trainer.model, trainer.get_train_dataloader()


def by_trainer(folder, model, collator, data, grouped=True, **options):
    if grouped:
        is_new = hasattr(transformers.TrainingArguments, "train_sampling_strategy")
        options |= {"train_sampling_strategy": "group_by_length"} if is_new else {"group_by_length": True}
    arguments = transformers.TrainingArguments(folder, **OPTIONS, **options)
    return trained(transformers.Trainer(model, arguments, collator, data, data.select(range(9))))


def classification(folder):
    model = transformers.BertForSequenceClassification(transformers.BertConfig(**LAYERS))
    data = tokenized(label=lambda: random.randrange(2))
    return by_trainer(folder, model, transformers.DataCollatorWithPadding(tokenizer()), data)


def masked(folder):
    model = transformers.BertForMaskedLM(transformers.BertConfig(**LAYERS))
    collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm_probability=0.5)
    return by_trainer(folder, model, collator, tokenized(), dataloader_num_workers=2)


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**LAYERS))


def causal(folder):
    collator = transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
    return by_trainer(folder, llama(), collator, tokenized())


def seq2seq(folder):
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(decoder_start_token_id=0, **sizes, **SMALL)
    model = transformers.T5ForConditionalGeneration(config)
    data = tokenized(labels=lambda: tokenizer()(sentence())["input_ids"])
    return by_trainer(folder, model, transformers.DataCollatorForSeq2Seq(tokenizer(), model), data)


def by_trl(name, folder, columns, **others):
    import trl

    data = datasets.Dataset.from_list([{key: sentence() for key in columns} for _ in range(14)])
    arguments = getattr(trl, f"{name}Config")(folder, gradient_checkpointing=False, **OPTIONS)
    kind = getattr(trl, f"{name}Trainer")
    return trained(
        kind(
            llama(),
            args=arguments,
            train_dataset=data,
            eval_dataset=data,
            processing_class=tokenizer(),
            **others,
        )
    )


def sft(folder):
    return by_trl("SFT", folder, ["prompt", "completion"])


def dpo(folder):
    return by_trl("DPO", folder, ["prompt", "chosen", "rejected"], ref_model=llama())


def whisper(folder):
    def collate(rows):
        sounds = [{"input_features": row["input_features"]} for row in rows]
        batch = transformers.WhisperFeatureExtractor().pad(sounds, return_tensors="pt")
        words = tokenizer().pad([{"input_ids": row["labels"]} for row in rows], return_tensors="pt")
        return {**batch, "labels": words["input_ids"].masked_fill(words["attention_mask"] == 0, -100)}

    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 8))
    }
    config = transformers.WhisperConfig(
        d_model=8,
        max_source_positions=10,
        decoder_start_token_id=1,
        bos_token_id=1,
        eos_token_id=2,
        **sizes,
        **SMALL,
    )
    data = tokenized(
        input_features=lambda: np.random.rand(80, 20).astype("f4"),
        labels=lambda: tokenizer()(sentence())["input_ids"],
    )
    model = transformers.WhisperForConditionalGeneration(config)
    return by_trainer(folder, model, collate, data.with_format("torch"), grouped=False)


def by_hand(data, workers):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Dropout(), nn.ReLU(), nn.Flatten(), nn.LazyLinear(64))
    model(torch.zeros(1, 3, 32, 32))
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.01), []
    loader = torch.utils.data.DataLoader(data, 8, True, num_workers=workers)
    for _ in range(3):
        for images, labels in loader:
            optimiser.zero_grad()
            (loss := nn.functional.cross_entropy(model(images), labels)).backward()
            optimiser.step()
            losses.append(loss.item())
    return losses, model, loader


def cifar(folder):
    from imaging import ending, in_memory, v1

    steps = [v1.RandomCrop(32, padding=4), v1.RandomHorizontalFlip(), *ending(), v1.RandomErasing()]
    return by_hand(in_memory("CIFAR100", v1.Compose(steps), rows=64), workers=0)


def image_folder(folder):
    from imaging import datasets, ending, v2, write_folder

    steps = [
        v2.Resize(40),
        v2.RandomResizedCrop(32),
        v2.RandomRotation(9),
        v2.ColorJitter(0.2, 0.2, 0.2, 0.1),
    ]
    photos = datasets.ImageFolder(write_folder(folder, 30, least=90), v2.Compose([*steps, *ending(v2)]))
    return by_hand(photos, workers=2)


def main(root, *names):
    for name in names:
        transformers.set_seed(0)
        (folder := Path(root) / f"{name}-{os.environ.get('RANK', 0)}").mkdir()
        losses, model, loader = globals()[name](folder)
        weights = b"".join(each.detach().numpy().tobytes() for each in model.parameters())
        launched = sys.modules.get("torch_dlpack_ext")
        taken = launched.explain(loader).taken if launched and launched.is_installed() else None
        outcome = {"losses": losses, "weights": hashlib.sha256(weights).hexdigest(), "taken": taken}
        (folder / "outcome.json").write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
