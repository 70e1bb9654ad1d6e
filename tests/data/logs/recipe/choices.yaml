task: choices
dataset_path: json
dataset_kwargs: {data_files: {test: sums.jsonl}}
test_split: test
doc_to_text: "1 + 1 = 2\n{{question}} ="
doc_to_choice: "{{[answer, '5', '12']}}"
doc_to_target: 0
output_type: multiple_choice
metric_list: [{metric: acc}, {metric: acc_norm}]
