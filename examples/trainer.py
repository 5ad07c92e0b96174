"""Fine-tunes a small model with Hugging Face's Trainer. It knows nothing of pyboost:

pyboost run --device npusim examples/trainer.py FOLDER [CHECKPOINT]
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments, set_seed

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A fine film.", "A dull film.", "I loved it.", "I hated it.", "Warm and funny.", "Far too long."]

folder, checkpoint = Path(sys.argv[1]), (sys.argv[2:] or [None])[0]
set_seed(0)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2)
data = [{**tokenizer(text), "label": number % 2} for number, text in enumerate(TEXTS)]
arguments = TrainingArguments(
    str(folder), max_steps=4, save_steps=2, logging_steps=1, per_device_train_batch_size=3, disable_tqdm=True
)
trainer = Trainer(model, arguments, train_dataset=data, processing_class=tokenizer)
trainer.train(resume_from_checkpoint=checkpoint)
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

saved = AutoModelForSequenceClassification.from_pretrained(folder / "checkpoint-4", device_map=model.device.type)
with torch.no_grad():
    logits = saved(**tokenizer(TEXTS[0], return_tensors="pt").to(saved.device)).logits
result = {"device": logits.device.type, "losses": losses, "logits": logits.tolist()}
(folder / "result.json").write_text(json.dumps(result))
