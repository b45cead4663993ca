"""Fine-tunes distilgpt2 with a Hugging Face Trainer. Healthy, unless `--fault` is given.

It trains LoRA adapters, with gradient checkpointing.

The loss is a mean over the tokens of each answer. The fault is one example whose answer is empty,
which makes that mean 0/0. The ignored labels stop its gradient, so the weights survive.
"""

# expect: healthy
# expect with --fault: phase=forward op=div step=5
import argparse
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments, set_seed

MODEL = "distilbert/distilgpt2"
LENGTH = 12
PAIRS = [
    ("The heron stood in", " the shallow pond."),
    ("Our kettle", " sings at dawn."),
    ("A paper boat sailed", " away."),
    ("The baker forgot", " the salt again."),
    ("Moss grows on", " the north wall."),
    ("The last tram", " was empty."),
    ("Two foxes crossed", " the frozen field."),
    ("Her lamp", " burned all night."),
    ("The old clock", " runs slow."),
    ("Rain fell on", " the tin roof."),
    ("A grey cat slept", " by the stove."),
    ("The ferry left", " at noon."),
    ("Wild thyme covers", " the hill."),
    ("His boots", " were still wet."),
    ("The orchard smells", " of apples."),
    ("Snow hid", " the garden path."),
]


class AnswerTrainer(Trainer):
    """Gives every answer the same weight, whatever its length."""

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(input_ids=inputs["input_ids"], attention_mask=inputs["attention_mask"])
        labels = inputs["labels"][:, 1:]
        logits = outputs.logits[:, :-1].flatten(0, 1)
        losses = nn.functional.cross_entropy(logits, labels.flatten(), reduction="none")
        totals = losses.view_as(labels).sum(dim=1)
        means = totals / (labels != -100).sum(dim=1)  # culprit
        loss = means.mean()
        title = f"step {self.state.global_step}" if model.training else "validation"
        print(f"{title} loss {loss.item()}")
        return (loss, outputs) if return_outputs else loss

    def _get_train_sampler(self, train_dataset=None):
        return torch.utils.data.SequentialSampler(self.train_dataset)


def encode(tokenizer, prompt, answer):
    prompt, answer = tokenizer.encode(prompt), tokenizer.encode(answer)
    padding = LENGTH - len(prompt) - len(answer)
    return {
        "input_ids": prompt + answer + [tokenizer.eos_token_id] * padding,
        "attention_mask": [1] * (LENGTH - padding) + [0] * padding,
        "labels": [-100] * len(prompt) + answer + [-100] * padding,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", action="store_true")
    pairs = list(PAIRS)
    if parser.parse_args().fault:
        pairs[11] = (pairs[11][0], "")

    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    examples = [encode(tokenizer, prompt, answer) for prompt, answer in pairs]
    adapters = LoraConfig(task_type="CAUSAL_LM", r=4, lora_dropout=0.1, fan_in_fan_out=True)
    with tempfile.TemporaryDirectory() as folder:
        trainer = AnswerTrainer(
            model=get_peft_model(AutoModelForCausalLM.from_pretrained(MODEL), adapters),
            args=TrainingArguments(
                output_dir=folder,
                num_train_epochs=1,
                per_device_train_batch_size=2,
                learning_rate=1e-3,
                gradient_checkpointing=True,
                eval_strategy="steps",
                eval_steps=4,
                logging_strategy="no",
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
                use_cpu=True,
            ),
            train_dataset=examples[:14],
            eval_dataset=examples[14:],
        )
        trainer.train()


if __name__ == "__main__":
    main()
