"""The labels 1 to 3 as tools and people write them."""

NAMES = ["liver", "left kidney", "rib, 1st"]
LIST = "background\nliver\nleft kidney\nrib, 1st\n"

READABLE = {
    "list": LIST,
    "list under a comment": "# organs\n" + LIST,
    "list under a heading": "name\n" + LIST,
    "comments behind": "1 liver # large\n2 left kidney\n3 rib, 1st",
    "pandas' series": ',0\n0,air\n1,liver\n2,left kidney\n3,"rib, 1st"',
    "colours alone": 'name,r,g,b\nair,0,0,0\nliver,3,1,1\nleft kidney,2,2,2\n"rib, 1st",1,3,3',
    "list with quotes": 'background\nliver\n"left kidney"\n"rib, 1st"',
    "deepstream": "background;liver;left kidney;rib, 1st;\n",
    "csv": 'id,name\n3,"rib, 1st"\n1,liver\n2,left kidney\n0,air',
    "csv without quotes": "1,liver\n2,left kidney\n3,rib, 1st",
    "csv under a title": 'sep=,\nOrgans\n\nid,name,\n1,liver,\n,,\n2,left kidney,\n3,"rib, 1st",',
    "csv of floats": 'id,name\n1.0,liver\n2.0,left kidney\n3.0,"rib, 1st"',
    "csv without numbers": 'colour,name\nblack,air\nred,liver\nred,left kidney\nred,"rib, 1st"',
    "names first": 'name,id\n"rib, 1st",3\nliver,1\nleft kidney,2',
    "pandas": ',id,name\n0,1,liver\n1,2,left kidney\n2,3,"rib, 1st"',
    "semicolons": "id;colour;Class name\n1;red;liver\n2;red;left kidney\n3;blue;rib, 1st",
    "a count before the id": "voxels;organ;id\n7;liver;1\n8;left kidney;2\n9;rib, 1st;3",
    "bids": "index\tname\tabbreviation\n1\tliver\tL\n2\tleft kidney\tLK\n3\trib, 1st\tR",
    "headings in a comment": "#id\tgroup\tname\n1\ta\tliver\n2\ta\tleft kidney\n3\tb\trib, 1st",
    "spaces": "1 liver\n2  left kidney\n3 rib, 1st",
    "spaces under a heading": "id name\n0 background\n1 liver\n2 left kidney\n3 rib, 1st",
    "spaces after pandas' index": 'row id name\n0 1 liver\n1 2 "left kidney"\n2 3 "rib, 1st"',
    "equals": "1=liver\n2 = left kidney\n3=rib, 1st",
    "dots": "1. liver\n2. left kidney\n3. rib, 1st",
    "yaml": "names:\n  1: liver\n  2: left kidney\n  3: rib, 1st",
    "numbers last": "rib, 1st: 3\nliver: 1\nleft kidney: 2",
    "numbers last, after spaces": "rib, 1st 3\nliver 1\nleft kidney 2",
    "slicer": "# Color table\n0 air 0 0 0 0\n1 liver 9 9 9 255\n2 left kidney 1 2 3 255\n"
    "3 rib, 1st 4 5 6 255",
    "slicer's csv": '"LabelValue","Name","Color_R","Color_G"\n1,"liver",3,1\n2,"left kidney",2,2\n'
    '3,"rib, 1st",1,3',
    "freesurfer": "#No. Label Name: R G B A\n\n1\tliver\t\t70 130 180 0\n2  left kidney  1 2 3 0\n"
    "3  rib, 1st  205 62 78 0  # new",
    "itk-snap": '# ITK-SnAP\n 0 0 0 0 0 0 0 "Clear #0"\n 1 255 0 0 0.5 1 1 "liver"\n'
    ' 2 0 255 0 1 1 1 "left kidney"\n 3 0 0 255 1 1 1 "rib, 1st"',
    "json list": '["air", "liver", "left kidney", "rib, 1st"]',
    "json after a comment": '// organs\n{"rib, 1st": 3, "liver": 1, "left kidney": 2}',
    "dataset.json": '{"numTraining": 2, "labels": {"background": 0, "liver": 1, "left kidney": "2",'
    ' "rib, 1st": [3], "ignore": 4}}',
    "decathlon": '{"labels": {"0": "air", "1": "liver", "2": "left kidney", "3": "rib, 1st"}}',
    "transformers": '{"id2label": {"0": "air", "1": "liver", "2": "left kidney", "3": "rib, 1st"},'
    ' "label2id": {"LABEL_0": 0}, "model_type": "vivit"}',
}

AMBIGUOUS = [
    ("liver\nleft kidney\nrib", "starts with the background"),
    (LIST + "spleen", "4 classes"),
    ("1 liver\n2 kidney\n4 rib", "4 classes"),
    ("1,liver\n2,kidney\n2,rib", "two names"),
    ("1,liver\nkidney\n3,rib\n0,air", '"kidney" lacks the number'),
    ("0,1,liver\n1,2,kidney\n2,3,rib", "columns 1 and 2"),
    ("index,id,name\n0,1,liver\n1,2,kidney\n2,3,rib", "columns 1 and 2"),
    ("1,red,liver\n2,red,kidney\n3,blue,rib", "columns 2 and 3"),
    ("id,name,colour\n1,liver,red\n2,kidney, left,red\n3,rib,red", "quotes"),
    ('[{"id": 1, "name": "liver"}]', "list of names"),
    ('{"labels": {"background": 0, "all": [1, 2, 3]}}', "no single label"),
    ("index\tname\n1\t\n2\t\n3\t", "name in every line"),
    ("id,colour\n1,red\n2,blue\n3,green", "name in every line"),
    ("id\n1\n2\n3", "none of names"),
    ("id,name,colour,seen", "only headings"),
    ("name\nliver\nkidney\nrib", "starts with the background"),
    ("name,count\nair,3\nliver,0\nkidney,1\nrib,2", '"count" may not hold'),
    ("no disease\n1 vessel\n2 vessels\n3 vessels", "could be a title"),
    ("# nothing\n", "empty"),
]
