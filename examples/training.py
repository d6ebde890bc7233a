"""What width, depth, batch normalisation, weight decay, label smoothing and mixup do to accuracy and ECE.

The images are real: see networks.py. Each recipe changes one thing about the plain one.
"""

from matplotlib import pyplot
from networks import train_all
from study import run, show_table, spread

import calibrant as cb


def main(folder, quick):
    networks, results = train_all(quick), {}
    figure, axes = pyplot.subplots(1, 2, figsize=(9, 3.8), sharex=True, sharey=True)
    for ax, (title, scaled) in zip(axes, {"As trained": False, "After temperature scaling": True}.items(), strict=True):
        results[title] = cb.compare({name: [n.predict(scaled) for n in seeds] for name, seeds in networks.items()})
        print(f"\n# {title}", results[title], cb.results_table(results[title]).to_markdown(), sep="\n\n")
        results[title].plot(ax=ax)
        ax.set_title(title, loc="left", pad=22)
    figure.savefig(folder / "training.png")

    temperatures = {name: [n.calibrator.temperature for n in seeds] for name, seeds in networks.items()}
    show_table("Temperatures", ["Recipe", "Temperature"], [(name, spread(own)) for name, own in temperatures.items()])
    return *results.values(), temperatures


if __name__ == "__main__":
    run(main, __doc__)
