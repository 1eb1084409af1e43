from benchmarks.accuracy import context


def test_context_names_more_profiles(sface_reference, tmp_path):
    people = dict([*context.list_held_out_people("cfp").items()][:12])
    frontal = context.select_files(people, lambda file: "frontal" in file.name)
    profiles = context.select_files(people, lambda file: "profile" in file.name)
    task = context.Task("cfp", people, frontal, profiles, gallery_size=6, draw_count=3)
    measures = context.measure_task(tmp_path, sface_reference, task)
    assert measures["TPIR, `find`"] >= measures["TPIR alone"] + 8
    assert measures["FPIR, `find`"] <= 3
